"""Conversions of RGBA colors. The last axis holds the channels."""

import numpy as np

from ..core.arrays import Floats


def to_rgba(channels: Floats, max_value: float | None = None) -> Floats:
    """(n, 4) from 3 or 4 channels up to `max_value`: by default 1, 255 or 65535, as they need."""
    if not max_value:
        largest = np.nanmax(channels, initial=0)
        max_value = 1 if largest <= 1.5 else 255 if largest <= 256 else 65535
    rgba = np.ones((len(channels), 4))
    np.divide(channels, max_value, out=rgba[:, : channels.shape[1]])
    return rgba.clip(0, 1, out=rgba)


def to_srgb(linear: Floats) -> Floats:
    rgb, alpha = np.split(linear.clip(0, 1), [3], axis=-1)
    rgb = np.where(rgb < 0.0031308, 12.92 * rgb, 1.055 * rgb ** (1 / 2.4) - 0.055)
    return np.concatenate([rgb, alpha], axis=-1)


def to_linear(srgb: Floats) -> Floats:
    rgb, alpha = np.split(srgb.clip(0, 1), [3], axis=-1)
    rgb = np.where(rgb < 0.04045, rgb / 12.92, ((rgb + 0.055) / 1.055) ** 2.4)
    return np.concatenate([rgb, alpha], axis=-1)
