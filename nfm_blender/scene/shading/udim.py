"""A UDIM image as one atlas. bpy exposes only the first tile's pixels, so the files are read."""

from math import isqrt
from pathlib import Path
from typing import Any

import bpy
import numpy as np
from bpy.types import Image
from numpy.typing import NDArray

from ...errors import OperatorError
from . import images

MAX_TEXELS = 8192**2  # the size of the largest bake


def compose_atlas_transform(image: Image, transform: list[list[float]]) -> list[list[float]]:
    """Convert a (2, 3) `transform` into UDIM space to one into the unit square of the atlas."""
    origin, extent = _compute_tile_bounds(image)
    return ((transform - np.c_[np.zeros((2, 2)), origin]) / extent[:, None]).tolist()


def read_atlas(image: Image) -> NDArray[Any]:
    """Return (height, width, 4), with every tile scaled to the size of the first."""
    if image.is_dirty:
        raise OperatorError(f'The UDIM image "{image.name}" has unsaved changes. Save or pack it.')
    origin, extent = _compute_tile_bounds(image)
    columns, rows = extent.tolist()
    size = min(max(*image.size, 1), isqrt(MAX_TEXELS // (columns * rows)))
    atlas = np.zeros((rows, size, columns, size, 4), np.float32 if image.is_float else np.uint8)
    for tile in image.tiles:
        column, row = _get_tile_offset(tile.number) - origin
        atlas[row, :, column] = _read_tile(image, tile.number, size)
    return atlas.reshape(rows * size, columns * size, 4)


def _get_tile_offset(tile_number: int) -> tuple[int, int]:
    return divmod(tile_number - 1001, 10)[::-1]


def _compute_tile_bounds(image: Image) -> tuple[NDArray[Any], NDArray[Any]]:
    offsets = np.array([_get_tile_offset(tile.number) for tile in image.tiles])
    return offsets.min(axis=0), np.ptp(offsets, axis=0) + 1


def _read_tile(image: Image, tile_number: int, size: int) -> NDArray[Any]:
    name = f"{image.name} {tile_number}"
    tile = images.load_image_bytes(name, _read_tile_file(image, tile_number))
    try:
        tile.colorspace_settings.name = image.colorspace_settings.name
        tile.alpha_mode = image.alpha_mode
        if all(tile.size):
            tile.scale(size, size)
        if tile.is_float != image.is_float:
            raise OperatorError(f'Tile "{name}" differs in bit depth. Save all with one depth.')
        return images.read_pixels(tile)
    finally:
        bpy.data.images.remove(tile)


def _read_tile_file(image: Image, tile_number: int) -> bytes:
    for packed in image.packed_files:
        if packed.tile_number == tile_number:
            return packed.packed_file.data
    u, v = _get_tile_offset(tile_number)
    pattern = bpy.path.abspath(image.filepath, library=image.library)
    path = pattern.replace("<UDIM>", str(tile_number)).replace("<UVTILE>", f"u{u + 1}_v{v + 1}")
    try:
        return Path(path).read_bytes()
    except OSError:
        raise OperatorError(images.LOAD_ERROR.format(f"{image.name} {tile_number}")) from None
