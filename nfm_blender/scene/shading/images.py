"""Images as arrays."""

from dataclasses import dataclass
from typing import Any

import bpy
import numpy as np
from bpy.types import Image
from mathutils import Color
from numpy.typing import NDArray

from ...errors import OperatorError

LOAD_ERROR = 'The image "{}" cannot be loaded. Use File > External Data > Find Missing Files.'


@dataclass(frozen=True)
class Encoding:
    color_space: str = ""  # empty for the default of a new image, which the OCIO config names
    alpha_mode: str = "STRAIGHT"
    is_float: bool = False


def get_rec709_matrix() -> list[list[float]]:
    """Return the matrix that converts row vectors from the working space to linear Rec. 709."""
    return [list(Color(row).from_scene_linear_to_rec709_linear()) for row in np.eye(3)]


def get_encoding(image: Image) -> Encoding:
    space = image.colorspace_settings
    # Blender has already converted the pixels of a float image to linear.
    name = "" if image.is_float and not space.is_data else space.name
    return Encoding(name, image.alpha_mode, image.is_float)


def read_pixels(image: Image) -> NDArray[Any]:
    """Return (height, width, 4), uint8 or float32."""
    width, height = image.size
    if not width * height:
        raise OperatorError(LOAD_ERROR.format(image.name))
    pixels = np.empty((height, width, image.channels), np.float32)
    image.pixels.foreach_get(pixels.ravel())
    if image.channels < 4:
        alpha = np.ones_like(pixels[..., 0])
        pixels = np.dstack([np.broadcast_to(pixels, (height, width, 3)), alpha])
    if image.is_float:
        return pixels
    pixels *= 255
    pixels += 0.5
    return pixels.astype(np.uint8)


def load_image_bytes(name: str, content: bytes) -> Image:
    """Create a packed image from the `content` of a file. Blender decodes it lazily."""
    image = bpy.data.images.new(name, 1, 1)
    image.pack(data=content, data_len=len(content))
    image.source = "FILE"
    return image


def create_packed_image(name: str, baked: NDArray[Any], encoding: Encoding) -> Image:
    """`baked` is (height, width, 4) for a float image, and otherwise the bytes of a PNG file."""
    if encoding.is_float:
        has_alpha = bool(baked[..., 3].min() < 1)
        image = bpy.data.images.new(name, *baked.shape[1::-1], alpha=has_alpha, float_buffer=True)
    else:
        image = load_image_bytes(name, baked.tobytes())
    if encoding.color_space:
        image.colorspace_settings.name = encoding.color_space
    # Blender premultiplied a straight float image on loading it, and would do so again.
    is_premultiplied = encoding.is_float and encoding.alpha_mode == "STRAIGHT"
    image.alpha_mode = "PREMUL" if is_premultiplied else encoding.alpha_mode
    if encoding.is_float:
        image.pixels.foreach_set(baked.ravel())
        image.pack()
    return image
