"""Texture sampling with mipmaps, address modes and a UV transform."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

import numpy as np

from ...core.arrays import Bools, Floats
from ...core.errors import InputError
from ...geometry import linalg

if TYPE_CHECKING:
    from torch import Tensor

Extension = Literal["repeat", "extend", "clip", "mirror"]
PADDING_MODES = {"repeat": "border", "extend": "border", "clip": "zeros", "mirror": "reflection"}
MAX_SEAM_SAMPLE_COUNT = 2_000_000


@dataclass(frozen=True, eq=False)
class Texture:
    pixels: Floats
    """(height, width, channels), uint8 or float, with row 0 at v = 0. Values are not converted."""
    uv: Floats
    """(source corners, 2)."""
    material: int | None = None
    """The index of the material that uses it, or None for all faces."""
    extension: Extension = "repeat"
    smooth: bool = True
    """False selects nearest-neighbor filtering, for pixel art."""
    transform: Floats | None = None
    """(2, 3): the affine transform of (u, v, 1) before sampling."""

    def __post_init__(self) -> None:
        if self.pixels.ndim != 3 or self.pixels.size == 0:
            raise InputError(
                f"An image has shape {self.pixels.shape}. Give (height, width, channels)."
            )

    def build_sampler(self, footprint: float, seams: Floats) -> Callable[[Floats], Floats]:
        """Maps (q, 2) UVs to (q, channels) floats, prefiltered for a UV area of `footprint`.

        Near the UV edges `seams` (s, 2, 2) the prefilter would mix in the background or another
        island, so the full resolution is sampled there.
        """
        import torch  # slow to import, and no other transfer needs it
        from torch.nn.functional import avg_pool2d

        transform = np.eye(2, 3) if self.transform is None else np.asarray(self.transform)
        linear, offset = transform[:, :2].T.astype(np.float32), transform[:, 2].astype(np.float32)
        image = mipmap = torch.from_numpy(self.pixels.astype(np.float32)).permute(2, 0, 1)[None]
        if self.pixels.dtype == np.uint8:
            image /= 255
        footprint *= abs(np.linalg.det(transform[:, :2]))
        while self.smooth and footprint * mipmap[0, 0].numel() > 4 and min(mipmap.shape[2:]) > 1:
            mipmap = avg_pool2d(mipmap, 2)
        sample_image = self._build_level_sampler(image)
        if mipmap is image:
            return lambda uv: sample_image(uv @ linear + offset)
        is_seam = self._rasterize_edges(seams @ linear + offset, *mipmap.shape[2:])
        sample_mipmap = self._build_level_sampler(mipmap)
        sample_seams = self._build_level_sampler(torch.from_numpy(is_seam)[None, None].float())

        def sample_colors(uv: Floats) -> Floats:
            uv = uv @ linear + offset
            colors, rows = sample_mipmap(uv), np.flatnonzero(sample_seams(uv))
            colors[rows] = sample_image(uv[rows])
            return colors

        return sample_colors

    def _build_level_sampler(self, image: "Tensor") -> Callable[[Floats], Floats]:
        """`image` is (1, channels, height, width)."""
        import torch
        from torch.nn.functional import grid_sample, pad

        size = np.array(image.shape[:1:-1], np.float32)
        if self.extension == "repeat":
            image = pad(image, (1, 1, 1, 1), mode="circular")
        mode, padding_mode = "bilinear" if self.smooth else "nearest", PADDING_MODES[self.extension]

        def sample_level(uv: Floats) -> Floats:
            if self.extension == "repeat":
                uv = ((uv - np.floor(uv)) * size + 1) / (size + 2)
            grid = torch.from_numpy(2 * uv - 1)[None, None]
            colors = grid_sample(image, grid, mode, padding_mode, align_corners=False)
            return colors[0, :, 0].T.numpy()

        return sample_level

    def _rasterize_edges(self, edges: Floats, height: int, width: int) -> Bools:
        """(height, width) the texels that `edges` (e, 2, 2) cross, after the address mode."""
        is_border = (np.abs(edges - np.rint(edges[:, :1])) < 1e-6).all(axis=1).any(axis=1)
        edges = edges[~is_border]  # no texel of a mipmap straddles the border of the image
        steps = edges[:, 1] - edges[:, 0]
        counts = 4 * linalg.norm(steps * [width, height])
        counts *= min(1, MAX_SEAM_SAMPLE_COUNT / (counts.sum() + 1))
        counts = counts.astype(np.int64) + 2
        edge, rank = linalg.enumerate_segments(counts)
        uv = edges[edge, 0] + steps[edge] * (rank / (counts[edge] - 1))[:, None]
        uv = {"repeat": uv % 1, "mirror": 1 - np.abs(uv % 2 - 1)}.get(self.extension, uv)
        column, row = (uv * [width, height]).clip(0, [width - 1, height - 1]).astype(np.int64).T
        is_crossed = np.zeros((height, width), bool)
        is_crossed[row, column] = True
        return is_crossed
