"""Random proportions, surface detail and poses for any rig."""

import numpy as np
from scipy.spatial.transform import Rotation

from ...core.arrays import Floats
from ...geometry import linalg
from ..rig import Rig


def sample_log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return float(low * (high / low) ** rng.random())


def sample_symmetric_noise(points: Floats, wavelength: float, rng: np.random.Generator) -> Floats:
    """(n,) a smooth random field of unit variance that is even in x."""
    folded = np.c_[np.abs(points[:, 0]), points[:, 1:]].astype(np.float32)
    waves = rng.normal(0, 2 * np.pi / wavelength / np.sqrt(3), (3, 12)).astype(np.float32)
    phases = rng.uniform(0, 2 * np.pi, 12).astype(np.float32)
    return np.sin(folded @ waves + phases).sum(axis=1) / np.sqrt(6)


def build_stretch(axes: Floats, along: Floats | float, across: Floats | float) -> Floats:
    """(..., 3, 3) matrices that scale by `along` on the unit `axes` and by `across` around them."""
    projections = axes[..., :, None] * axes[..., None, :]
    return along * projections + across * (np.eye(3) - projections)


def sample_proportions(rig: Rig, strength: float, rng: np.random.Generator) -> Floats:
    """(b, 3, 3) a smoothly varying stretch along and across each bone."""
    along, across, width = (
        np.exp(strength * sample_symmetric_noise(rig.bone_centers, 0.7, rng))[:, None, None]
        for _ in range(3)
    )
    stretch = build_stretch(linalg.normalize(rig.bone_centers - rig.joints), along, across)
    stretch[:, 0] *= width[:, 0] ** 0.5
    return np.exp(0.4 * strength * rng.normal(size=(3, 1))) * stretch


def perturb_surface(rig: Rig, strength: float, rng: np.random.Generator) -> Rig:
    """Smooth the surface, then displace it along its normals."""
    rig = rig.with_points(rig.smooth_values(rig.points, int(strength * rng.choice([0, 4, 15, 40]))))
    heights = np.full(len(rig.points), rng.uniform(0, 0.004))
    heights += rng.uniform(0, 0.002) * sample_symmetric_noise(rig.points, 0.2, rng)
    heights += rng.uniform(0, 0.0012) * sample_symmetric_noise(rig.points + 1, 0.06, rng)
    normals = rig.smooth_values(rig.normals, 2)
    return rig.with_points(rig.points + strength * np.c_[heights] * normals)


def inflate_surface(rig: Rig, distance: float) -> Rig:
    """Thicken thin parts and round off facets. Small steps keep concave regions from folding."""
    for _ in range(4):
        offsets = distance / 4 * rig.smooth_values(rig.normals, 4)
        rig = rig.with_points(rig.smooth_values(rig.points + offsets, 3))
    return rig


def sample_pose(rig: Rig, rng: np.random.Generator) -> Floats:
    """(b, 3, 3) an animation frame or the rest pose, with a random bend at every joint."""
    is_animated = len(rig.clips) and rng.random() < 0.45
    frame = rig.clips[rng.integers(len(rig.clips))] if is_animated else np.eye(3)
    subtree_fraction = rig.weights.sum(axis=0).A[0] / len(rig.points)
    for bone in range(len(subtree_fraction) - 1, 0, -1):
        subtree_fraction[rig.parents[bone]] += subtree_fraction[bone]
    # Trunks bend less than limbs, and limbs swing forward more than sideways.
    amplitudes = np.where(subtree_fraction > 0.25, 0.45, 1.0)[:, None] * [1.0, 0.4, 0.5]
    bends = rng.normal(size=amplitudes.shape) + 0.5 * rng.normal(size=3)
    bends *= amplitudes * rng.uniform(0.03, 0.25 if is_animated else 0.6)
    if rng.random() < 0.25:  # both sides fold alike, as in sitting, crouching and rearing
        folds = sample_symmetric_noise(rig.bone_centers, rng.uniform(0.2, 0.6), rng)
        bends[:, 0] = 0.6 * bends[:, 0] + rng.uniform(0.2, 0.6) * amplitudes[:, 0] * folds
    # A large turn of a part that has no trunk below it, such as a head that looks back.
    sizes = subtree_fraction * (subtree_fraction < 0.25)
    if sizes.any() and rng.random() < 0.5:
        weights = sizes**2 * np.where(np.abs(rig.bone_centers[:, 0]) < 0.02, 4, 1)
        for bone in rng.choice(len(sizes), 2, p=weights / weights.sum()):
            bends[[bone, rig.parents[bone]]] += np.outer([1, 0.3], rng.normal(0, [0.3, 0.45, 0.5]))
    return frame @ rig.to_global(Rotation.from_rotvec(bends).as_matrix())
