"""Scenes that the transfer tests share."""

import pytest

from nfm_blender.scene.shading import uv_maps
from tests.addon.transfer_scenes import (
    PIXELS,
    add_fox_rig,
    add_grid,
    create_textured_material,
    read_uv,
    store_closest_point_match,
)


@pytest.fixture
def grids(addon):
    """A textured grid, and a finer grid with a transposed UV map."""
    source, target = add_grid("Source", 3), add_grid("Target", 4)
    source.data.materials.append(create_textured_material("Paint", PIXELS))
    uv_maps.write_uv(target, "UVMap", read_uv(target)[:, ::-1], overwrite=True)
    store_closest_point_match(source, target)
    return source, target


@pytest.fixture
def rig(matched_foxes):
    return add_fox_rig(matched_foxes[0])
