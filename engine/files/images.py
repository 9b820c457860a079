"""Textures as Pillow images, at any bit depth.

Pillow reduces 16-bit color to 8 bits, so an image keeps its file's bytes in the attribute
`encoded`. They are decoded at full depth, and written again without recompression.
"""

from io import BytesIO

import numpy as np
from PIL import Image

from ..core.arrays import Floats
from ..core.errors import InputError
from .colors import to_srgb

TIFF_SIGNATURES = (b"II*\0", b"MM\0*")
LINEAR_SIGNATURES = (b"v/1\x01", b"#?")  # OpenEXR and Radiance HDR
PNG_DEPTH_OFFSET = 24


def open_image(data: bytes) -> Image.Image:
    """Open an image lazily. Raises OSError if the format is unknown or the image is too large."""
    try:
        if data.startswith(TIFF_SIGNATURES + LINEAR_SIGNATURES) and not _is_8_bit_tiff(data):
            return create_image(_decode_high_depth(data))
        image = Image.open(BytesIO(data))
    # Older releases of imagecodecs lack the attribute `exr_decode`.
    except (AttributeError, RuntimeError, ValueError, Image.DecompressionBombError) as error:
        raise OSError(str(error)) from error
    vars(image)["encoded"] = data
    return image


def create_image(pixels: Floats) -> Image.Image:
    """An image from (height, width, channels) pixels: 8-bit from uint8, and otherwise 16-bit."""
    if pixels.dtype == np.uint8:
        return Image.fromarray(pixels)
    from imagecodecs import png_encode

    return open_image(bytes(png_encode(quantize_pixels(pixels, np.uint16), level=1)))


def decode_pixels(image: Image.Image) -> Floats:
    """(height, width, 3 or 4) sRGB: uint8 up to 8 bits per channel, or float32 from 0 to 1."""
    try:
        return _decode_pixels(image)
    except (OSError, RuntimeError, SyntaxError) as error:
        raise InputError(
            f"A {image.format} texture of {image.width} x {image.height} pixels is damaged: "
            f"{error}. Export it again."
        ) from None


def _decode_pixels(image: Image.Image) -> Floats:
    data = vars(image).get("encoded", b"")
    if image.format == "PNG" and data and data[PNG_DEPTH_OFFSET] == 16 and _is_unmodified(image):
        from imagecodecs import png_decode

        return _normalize_pixels(png_decode(data))
    if image.mode.startswith(("I", "F")):
        pixels = np.asarray(image)
        return _normalize_pixels(pixels if image.mode == "F" else pixels / 65535)
    return np.asarray(image.convert("RGBA" if image.has_transparency_data else "RGB"))


def encode_image(image: Image.Image, formats: tuple[str, ...] = ("PNG",)) -> bytes:
    """The image's original bytes if they are in one of `formats`, and otherwise a PNG."""
    if image.format in formats and "encoded" in vars(image) and _is_unmodified(image):
        return vars(image)["encoded"]
    image = create_image(decode_pixels(image))
    if "encoded" in vars(image):
        return vars(image)["encoded"]
    image.save(buffer := BytesIO(), "PNG", compress_level=1)
    return buffer.getvalue()


def to_unit_range(pixels: Floats) -> Floats:
    scale = np.iinfo(pixels.dtype).max if pixels.dtype.kind in "iu" else 1
    return pixels.astype(np.float32) / np.float32(scale)


def quantize_pixels(pixels: Floats, dtype: type[np.integer]) -> Floats:
    scaled = pixels * np.float32(np.iinfo(dtype).max)
    return np.rint(scaled.clip(0, np.iinfo(dtype).max, out=scaled), out=scaled).astype(dtype, "C")


def _is_unmodified(image: Image.Image) -> bool:
    is_unloaded = bool(getattr(image, "tile", None))
    return is_unloaded or image.tobytes() == Image.open(BytesIO(vars(image)["encoded"])).tobytes()


def _is_8_bit_tiff(data: bytes) -> bool:
    from PIL.TiffImagePlugin import BITSPERSAMPLE, TiffImageFile

    try:
        return max(TiffImageFile(BytesIO(data)).tag_v2.get(BITSPERSAMPLE, (1,))) <= 8
    except SyntaxError:  # Pillow's error for a format that it lacks, such as float RGB
        return False


def _decode_high_depth(data: bytes) -> Floats:
    import imagecodecs

    if data.startswith(TIFF_SIGNATURES):
        pixels = imagecodecs.tiff_decode(data)
        is_planar = pixels.ndim == 3 and pixels.shape[2] > 4
        return _normalize_pixels(np.moveaxis(pixels, 0, 2) if is_planar else pixels)
    decode = imagecodecs.rgbe_decode if data.startswith(b"#?") else imagecodecs.exr_decode
    return to_srgb(_normalize_pixels(decode(data)))


def _normalize_pixels(pixels: Floats) -> Floats:
    """Float RGB or RGBA from gray or color pixels of any type."""
    pixels = np.nan_to_num(to_unit_range(np.atleast_3d(pixels)))
    channel_count = pixels.shape[2]
    return pixels[..., [0, 0, 0, 1][: channel_count + 2]] if channel_count < 3 else pixels[..., :4]
