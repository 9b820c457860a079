"""Real Blender with the add-on registered. One warm worker serves all tests."""

import bpy
import pytest

import nfm_blender
from tests.addon.scenes import add_example, select_objects, store_match


@pytest.fixture(scope="package")
def registered():
    nfm_blender.register()
    yield
    nfm_blender.unregister()


@pytest.fixture
def addon(registered):
    """An empty scene."""
    bpy.ops.wm.read_homefile(use_empty=True)
    bpy.context.scene.nfm.quality = "fast"


@pytest.fixture
def foxes(addon, source, target):
    """The example pair as objects, selected for a match."""
    objects = add_example("Source", source), add_example("Target", target)
    select_objects(*objects)
    return objects


@pytest.fixture
def matched_foxes(foxes, truth):
    """The example pair with its ground-truth match stored."""
    store_match(*foxes, truth)
    return foxes
