"""Train a model on a directory of shapes. No labels are needed. Run it again to resume."""

import argparse
from pathlib import Path

from ..core.errors import InputError
from .console import exit_on_error


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m engine.train", description=__doc__)
    parser.add_argument("directory", type=Path, help="meshes, point clouds or a generated corpus")
    parser.add_argument("-o", "--output", type=Path, help="default: runs/ and the directory's name")
    parser.add_argument(
        "--recipe",
        default="finetune",
        help="a TOML file, or finetune (default), scratch, partial, dino, clouds, shipped or large",
    )
    parser.add_argument(
        "--set", action="append", default=[], metavar="KEY=VALUE", help="change a recipe's key"
    )
    parser.add_argument("--device", help="cpu, cuda or mps (default: the fastest that works)")
    options = parser.parse_args(arguments)
    with exit_on_error():
        print(f"Wrote {_run_training(options)}")


def _run_training(options: argparse.Namespace) -> Path:
    from torch import distributed

    from ..core.device import select_device
    from ..core.distributed import init_rank
    from ..network.inputs import InputRequirements
    from ..training import labeled, loop, unlabeled
    from ..training.batch import Dataset
    from ..training.checkpoint import read_checkpoint
    from ..training.recipe import read_recipe

    directory = options.directory
    output_directory = options.output or Path("runs") / directory.resolve().name
    recipe = read_recipe(options.recipe, options.set)
    saved = read_checkpoint(output_directory / loop.CHECKPOINT_FILE)
    model = loop.create_initial_model(recipe, saved)
    requirements, process_count = model.architecture.input_requirements, init_rank()[1]
    device = select_device(options.device)
    dataset: Dataset
    if any(directory.glob(f"**/*{labeled.EXAMPLE_SUFFIX}")):
        if requirements != InputRequirements() or recipe.clouds:
            raise InputError(
                f'"{directory}" is a generated corpus, which has no DINO features, clouds or map '
                "size above 128. Train on a directory of shapes, or change the recipe."
            )
        dataset = labeled.Corpus(directory, recipe.held_out, device)
    else:
        cache_directory = output_directory / "cache"
        dataset = unlabeled.ShapeCollection(directory, cache_directory, requirements, recipe.clouds)
    if process_count > 1:
        distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
    model_path = loop.train_model(
        loop.Trainer(model, dataset, recipe, device), output_directory, saved
    )
    if process_count > 1:
        distributed.barrier()
        distributed.destroy_process_group()
    return model_path
