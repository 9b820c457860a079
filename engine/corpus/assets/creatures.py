"""Rigs from FBX and glTF files."""

from pathlib import Path

import numpy as np
from scipy.spatial import cKDTree

from ...geometry import mesh
from ..degradation import keep_largest_component
from ..rig import SKIN_VOXEL_SIZE, Rig, build_rig
from .blender import read_rigged_file, voxel_remesh

SUFFIXES = (".fbx", ".glb", ".gltf")
QUARTER_TURN = np.array([[0, 1, 0], [-1, 0, 0], [0, 0, 1]])  # from facing +x to facing -y


def load_creatures(directory: Path) -> dict[str, Rig]:
    paths = sorted(path for path in directory.rglob("*") if path.suffix.lower() in SUFFIXES)
    return {path.stem: _load_creature(path) for path in paths}


def _load_creature(path: Path) -> Rig:
    points, triangles, weights, clips = read_rigged_file(path)
    points = points - (points.min(axis=0) + points.max(axis=0)) / 2
    points /= np.sqrt(mesh.compute_total_area(points, triangles))
    tree = cKDTree(points)
    asymmetry_x, asymmetry_y = (tree.query(points * s)[0].mean() for s in ([-1, 1, 1], [1, -1, 1]))
    if asymmetry_y < asymmetry_x:
        points, clips = points @ QUARTER_TURN.T, QUARTER_TURN @ clips @ QUARTER_TURN.T
    # Artists' shells are often open, which Blender's remesher tolerates and a flood fill does not.
    skin = keep_largest_component(*voxel_remesh(points, triangles, SKIN_VOXEL_SIZE))
    return build_rig(skin, (points, triangles), weights, clips)
