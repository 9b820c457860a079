import dataclasses

import numpy as np
import pytest
import trimesh

from engine import examples


@pytest.mark.parametrize(("count", "seed"), [(300, 4), (2000, 0), (12_000, 2)])
def test_fox_is_a_closed_manifold_with_the_requested_vertex_count(count, seed):
    fox = examples.fox("leap", count, seed)
    surface = trimesh.Trimesh(fox.vertices, fox.triangles, process=False)
    assert len(fox.vertices) == count
    assert surface.is_volume and surface.euler_number == 2 and surface.body_count == 1


def test_poses_preserve_area(source):
    standing = trimesh.Trimesh(source.rest, source.triangles, process=False)
    assert np.allclose(examples.posed(source.rest, "stand"), source.rest)
    for pose in set(examples.POSES) - {"stand"}:
        deformed = trimesh.Trimesh(
            examples.posed(source.rest, pose), source.triangles, process=False
        )
        assert np.abs(deformed.vertices - source.rest).max() > 0.15
        assert deformed.area == pytest.approx(standing.area, rel=0.04)


def test_error_distinguishes_ground_truth_from_mirrored_match(source, target, truth):
    mirrored = dataclasses.replace(target, rest=target.rest * [-1, 1, 1])
    assert examples.error(truth, source, target) < 0.15
    assert examples.error(truth.reverse, target, source) < 0.15
    assert examples.error(examples.true_match(source, mirrored), source, target) > 8
