"""Pairs from the generated corpus, whose correspondence is known."""

from collections import defaultdict
from fnmatch import fnmatch
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from safetensors import safe_open
from safetensors.torch import load_file
from torch import Tensor

from ..core.errors import InputError
from ..network.inputs import Inputs
from .batch import Batch
from .label_losses import MAX_LABEL_DISTANCE, compute_label_distances

EXAMPLE_SUFFIX = ".example"
EXAMPLE_VERSION = 2
VALIDATION_PAIR_COUNT = 48
CROSS_FAMILY_PROBABILITY = 0.55
CLOSE_UP_TO_BODY_PROBABILITY = 0.2


class Example(NamedTuple):
    tensors: dict[str, Tensor]
    group: str
    family: str
    is_partial: bool
    is_close_up: bool
    """Complete within its group, and partial within its family."""


class Split:
    """Examples of one sample count, indexed by the complete shapes that can be their source."""

    def __init__(self) -> None:
        self.examples: list[Example] = []
        self.by_group: dict[str, list[Example]] = defaultdict(list)
        self.by_family: dict[str, list[Example]] = defaultdict(list)
        self.has_pair = False

    def add(self, example: Example) -> None:
        self.has_pair |= bool(self.by_group[example.group])
        self.examples.append(example)
        if not example.is_partial:
            self.by_group[example.group].append(example)
        if not (example.is_partial or example.is_close_up):
            self.by_family[example.family].append(example)

    def sample_pair(self, rng: np.random.Generator) -> tuple[Example, Example]:
        while True:
            target = self.examples[rng.integers(len(self.examples))]
            probability = (
                CLOSE_UP_TO_BODY_PROBABILITY if target.is_close_up else CROSS_FAMILY_PROBABILITY
            )
            is_cross = target.family and rng.random() < probability
            sources = self.by_family[target.family] if is_cross else self.by_group[target.group]
            if sources and (source := sources[rng.integers(len(sources))]) is not target:
                return source, target


class Corpus:
    """On a GPU the whole corpus is in device memory. On the CPU it is memory-mapped."""

    # A corpus may grow between two runs of one training.
    digest = f"corpus {EXAMPLE_VERSION}"

    def __init__(self, directory: Path, held_out: tuple[str, ...], device: torch.device) -> None:
        self.held_out, self.device = held_out, device
        self.training: dict[int, Split] = defaultdict(Split)
        self.validation: dict[int, Split] = defaultdict(Split)
        for path in sorted(directory.glob(f"[!.]*{EXAMPLE_SUFFIX}")):
            self.add_example(path)
        if not _get_usable(self.training):
            raise InputError(f'"{directory}" has no pair of examples. Let engine.corpus finish.')

    def add_example(self, path: Path) -> None:
        with safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
        if metadata.get("version") != str(EXAMPLE_VERSION):
            raise InputError(f'"{path}" is from another release. Run engine.corpus again.')
        tensors = {name: tensor.to(self.device) for name, tensor in load_file(path).items()}
        is_partial, is_close_up = (metadata.get(key) == "1" for key in ("partial", "close_up"))
        example = Example(tensors, metadata["group"], metadata["family"], is_partial, is_close_up)
        is_held_out = any(fnmatch(example.group, pattern) for pattern in self.held_out)
        (self.validation if is_held_out else self.training)[len(tensors["points"])].add(example)

    def sample_batch(self, pair_count: int, rng: np.random.Generator) -> Batch:
        splits = _get_usable(self.training)
        counts = np.array([len(split.examples) for split in splits])
        split = splits[rng.choice(len(splits), p=counts / counts.sum())]
        batch = self._collate([split.sample_pair(rng) for _ in range(pair_count)])
        generator = torch.Generator(self.device).manual_seed(int(rng.integers(2**62)))
        return batch._replace(shapes=_augment_shapes(batch.shapes, generator))

    def get_validation_batch(self) -> Batch:
        split = (_get_usable(self.validation) or _get_usable(self.training))[-1]
        rng, count = np.random.default_rng(0), min(VALIDATION_PAIR_COUNT, len(split.examples))
        return self._collate([split.sample_pair(rng) for _ in range(count)])

    def _collate(self, pairs: list[tuple[Example, Example]]) -> Batch:
        tensors = {
            name: torch.stack([example.tensors[name] for pair in pairs for example in pair]).float()
            for name in (*Inputs._fields, "labels")
        }
        flags = [
            (m.group != n.group, n.is_partial or n.is_close_up > m.is_close_up) for m, n in pairs
        ]
        is_cross, is_partial = torch.tensor(flags).to(self.device, non_blocking=True).T
        own, common = tensors.pop("labels").unflatten(0, (-1, 2)).chunk(2, dim=-1)
        labels, shapes = common.where(is_cross[:, None, None, None], own), Inputs(**tensors)
        distances = compute_label_distances(labels[:, 0], labels[:, 1]).amin(dim=-1)
        covered = (shapes.areas[::2] * (distances < MAX_LABEL_DISTANCE**2)).sum(dim=1)
        return Batch(shapes, covered.clamp(min=0.05).where(is_partial, 1.0), labels)


def _get_usable(splits: dict[int, Split]) -> list[Split]:
    """Those that have a pair, by ascending sample count."""
    return [split for _, split in sorted(splits.items()) if split.has_pair]


def _augment_shapes(shapes: Inputs, generator: torch.Generator) -> Inputs:
    """Mirror half of the pairs, and add noise so that the network cannot recognize an example."""
    count, _, channel_count = shapes.descriptors.shape

    def sample_normal(*size: int) -> Tensor:
        return torch.randn(size, generator=generator, device=generator.device)

    is_mirrored = (sample_normal(count // 2, 1, 1) > 0).repeat_interleave(2, dim=0)
    signs = torch.where(is_mirrored & (torch.arange(3, device=generator.device) == 0), -1.0, 1.0)
    amplitudes = 0.13 * sample_normal(count, 1, 1) * shapes.descriptors.std(dim=1, keepdim=True)
    noise = shapes.basis[..., :32] @ sample_normal(count, 32, channel_count) / 32**0.5
    return shapes._replace(
        points=shapes.points * signs * (0.04 * sample_normal(count, 1, 1)).exp(),
        normals=shapes.normals * signs,
        gradients=shapes.gradients.flip(1).where(is_mirrored[..., None], shapes.gradients),
        descriptors=shapes.descriptors + amplitudes * noise,
        eigenvalues=shapes.eigenvalues * (0.08 * sample_normal(count, 1)).exp(),
    )
