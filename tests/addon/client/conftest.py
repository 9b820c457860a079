import bpy
import pytest

from nfm_blender.client.session import session


@pytest.fixture
def addon_preferences(addon, monkeypatch):
    """The add-on's preferences, in a session without the shared worker."""
    entry = bpy.context.preferences.addons.new()
    entry.module = "nfm_blender"
    monkeypatch.setattr(session, "worker", None)
    yield entry.preferences
    session.reset()
    bpy.context.preferences.addons.remove(entry)


@pytest.fixture
def online_access(addon_preferences):
    bpy.context.preferences.system.use_online_access = True
    yield
    bpy.context.preferences.system.use_online_access = False
