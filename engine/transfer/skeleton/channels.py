"""Animations as rows of channel values, in Blender's rotation modes.

A row has a location, a rotation padded to 4 values, and optionally a scale. A rotation is a wxyz
quaternion, an angle and an axis, or the x, y and z Euler angles in one of six orders.
"""

import warnings

import numpy as np
from scipy.spatial.transform import Rotation

from ...core.arrays import Floats
from ...geometry import linalg
from .bones import Animation


def decode_samples(samples: Floats, modes: list[str]) -> Animation:
    """`samples` are (f, b, 10)."""
    rotations = np.empty((*samples.shape[:2], 3, 3))
    for mode in set(modes):
        columns = np.flatnonzero(np.array(modes) == mode)
        values = samples[:, columns, 3:7].reshape(-1, 4)
        if mode == "QUATERNION":
            values[~values.any(axis=1), 0] = 1
            rotation = Rotation.from_quat(values, scalar_first=True)
        elif mode == "AXIS_ANGLE":
            rotation = Rotation.from_rotvec(values[:, :1] * linalg.normalize(values[:, 1:]))
        else:
            rotation = Rotation.from_euler(mode.lower(), values[:, _get_axis_order(mode)])
        rotations[:, columns] = rotation.as_matrix().reshape(len(samples), -1, 3, 3)
    return Animation(samples[..., :3], rotations, samples[..., 7:])


def encode_samples(animation: Animation, modes: list[str]) -> Floats:
    """(f, len(modes), 7) the first bones' locations and rotations, continuous over the frames."""
    samples = np.zeros((len(animation.scales), len(modes), 7))
    samples[..., :3] = animation.translations[:, : len(modes)]
    for mode in set(modes):
        columns = np.flatnonzero(np.array(modes) == mode)
        quaternions = convert_to_quaternions(animation.rotations[:, columns])
        if mode == "QUATERNION":
            samples[:, columns, 3:] = quaternions
        elif mode == "AXIS_ANGLE":
            sines = linalg.norm(quaternions[..., 1:])[..., None]
            samples[:, columns, 3:4] = 2 * np.arctan2(sines, quaternions[..., :1])
            axes = linalg.normalize(quaternions[..., 1:])
            samples[:, columns, 4:] = np.where(sines < 1e-6, (0, 1, 0), axes)
        else:
            samples[:, columns, 3:6] = _convert_to_euler_angles(quaternions, mode)
    return samples


def convert_to_quaternions(rotations: Floats) -> Floats:
    """(f, b, 4) wxyz, each on the same hemisphere as that of the frame before."""
    (xx, xy, xz), (yx, yy, yz), (zx, zy, zz) = np.moveaxis(rotations, (-2, -1), (0, 1))
    # Each row is a multiple of the quaternion. scipy would also test and repair the matrices.
    rows = np.array(
        [
            [1 + xx + yy + zz, zy - yz, xz - zx, yx - xy],
            [zy - yz, 1 + xx - yy - zz, xy + yx, xz + zx],
            [xz - zx, xy + yx, 1 - xx + yy - zz, yz + zy],
            [yx - xy, xz + zx, yz + zy, 1 - xx - yy + zz],
        ]
    )
    best = np.einsum("ii...->i...", rows).argmax(axis=0)
    quaternions = np.moveaxis(np.take_along_axis(rows, best[None, None], axis=0)[0], 0, -1)
    cosines = np.r_[quaternions[:1, :, 0], linalg.dot(quaternions[1:], quaternions[:-1])]
    signs = np.cumprod(np.where(cosines < 0, -1, 1), axis=0)
    return linalg.normalize(quaternions) * signs[..., None]


def _convert_to_euler_angles(quaternions: Floats, mode: str) -> Floats:
    rotation = Rotation.from_quat(quaternions.reshape(-1, 4), scalar_first=True)
    with warnings.catch_warnings(action="ignore"):  # any solution will do at gimbal lock
        angles = rotation.as_euler(mode.lower()).reshape(len(quaternions), -1, 3)
    alternatives = np.pi + angles * [1, -1, 1]
    steps, crossings = (
        np.cos(other[1:] - angles[:-1]).sum(axis=2) for other in (angles, alternatives)
    )
    switches = np.r_[np.zeros((1, angles.shape[1])), crossings > steps]
    is_alternative = np.cumsum(switches, axis=0) % 2 == 1
    angles = np.unwrap(np.where(is_alternative[..., None], alternatives, angles), axis=0)
    return angles[..., np.argsort(_get_axis_order(mode))]


def _get_axis_order(mode: str) -> list[int]:
    return ["XYZ".index(axis) for axis in mode]
