"""Reordering the points of a cloud outdates its match, and moving them does not."""

import bpy
import numpy as np
import pytest

from engine import examples
from nfm_blender.errors import OutdatedMatchError
from tests.addon.scenes import add_mesh, build_match_request, load_stored_match
from tests.addon.transfer_scenes import store_closest_point_match


def shuffle_points(points):
    return np.random.default_rng(0).permutation(points)


REORDERINGS = {
    "shuffle": shuffle_points,
    "swap": lambda points: points[[1, 0, *range(2, len(points))]],
    "delete and add": lambda points: np.r_[points[5:], points[:5] + 0.1],
    "shuffle and move": lambda points: 3 * shuffle_points(points) + 1,
    "sort and move": lambda points: points[points[:, 2].argsort()] + 0.1,
}
DEFORMATIONS = {
    "similarity": lambda points: 100 * points[:, [1, 2, 0]] + 5,
    "stretch": lambda points: points * (1, 1, 3),
    "pose": lambda points: examples.posed(points, "leap"),
    "one point": lambda points: np.r_[points[:1] + 2, points[1:]],
}


def edit_points(obj, edit, points):
    obj.data.vertices.foreach_set("co", edit(points).astype(np.float32).ravel())
    obj.data.update()


@pytest.fixture
def clouds(addon, target):
    objects = add_mesh("Source", target.rest), add_mesh("Target", target.rest)
    store_closest_point_match(*objects)
    return objects


@pytest.mark.parametrize("side", [0, 1])
def test_only_reordering_outdates_match(clouds, target, side):
    for edit in REORDERINGS.values():
        edit_points(clouds[side], edit, target.rest)
        for reverse in (False, True):
            with pytest.raises(OutdatedMatchError, match=f'"{clouds[side].name}" were reordered'):
                load_stored_match(clouds[1], reverse)
    for edit in DEFORMATIONS.values():
        edit_points(clouds[side], edit, target.rest)
        assert (load_stored_match(clouds[1]).vertex == np.arange(len(target.rest))).all()


def test_pin_follows_reordered_point(clouds, target):
    bpy.ops.nfm.add_pin(source_vertex=3, target_vertex=3)
    edit_points(clouds[1], lambda points: points[::-1], target.rest)
    assert build_match_request().options["pins"] == [(3, len(target.rest) - 4)]
