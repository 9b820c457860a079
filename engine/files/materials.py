"""The base color of a material: a factor and an optional texture."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np
from PIL import Image

from ..core.arrays import Floats
from . import images
from .colors import to_linear, to_srgb

WHITE = (1.0, 1.0, 1.0, 1.0)


@dataclass(frozen=True, eq=False)
class Material:
    name: str = ""
    color: tuple[float, ...] = WHITE
    """Linear RGBA. It multiplies the texture."""
    texture: Image.Image | None = None
    extension: Literal["repeat", "extend", "mirror"] = "repeat"
    """How the texture continues outside the unit square."""
    smooth: bool = True
    """False samples the nearest texel."""
    alpha_mode: str = "OPAQUE"
    """OPAQUE, MASK or BLEND, as in glTF."""
    alpha_cutoff: float = 0.5
    missing_texture: str = ""
    """The name of a texture or material library that could not be read."""
    has_other_maps: bool = False
    """Whether the file also gives it textures that are not read, such as a normal map."""

    def compute_pixels(self) -> Floats:
        """The texture times the color, typed as by `decode_pixels`. One texel without a texture."""
        pixels = np.full((1, 1, 3), 255, np.uint8)
        if self.texture is not None:
            pixels = images.decode_pixels(self.texture)
        if self.color == WHITE:
            return pixels
        if self.color[3] < 1:
            pixels = add_alpha_channel(pixels)
        factor = np.array(self.color[: pixels.shape[2]], np.float32)
        if pixels.dtype != np.uint8:
            return to_srgb(to_linear(pixels) * factor)
        levels = np.linspace(0, 1, 256)[:, None].repeat(len(factor), axis=1)
        lookup_table = images.quantize_pixels(to_srgb(to_linear(levels) * factor), np.uint8)
        return lookup_table[pixels, np.arange(len(factor))]

    def encode_png(self) -> bytes:
        """The texture times the color, for formats whose readers ignore one of the two."""
        if self.texture is not None and self.color == WHITE:
            return images.encode_image(self.texture)
        return images.encode_image(images.create_image(self.compute_pixels()))


def add_alpha_channel(pixels: Floats) -> Floats:
    opaque = 255 if pixels.dtype == np.uint8 else 1
    return np.pad(pixels, ((0, 0), (0, 0), (0, 4 - pixels.shape[2])), constant_values=opaque)


def load_texture(read_bytes: Callable[[], bytes]) -> Image.Image | None:
    """None for a missing or unreadable image: the geometry is usable without it."""
    try:
        return images.open_image(read_bytes())
    except OSError:
        return None
