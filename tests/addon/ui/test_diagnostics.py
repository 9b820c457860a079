"""The engine status and the diagnostics in the preferences."""

import bpy

from nfm_blender.client.session import session
from nfm_blender.ui import preferences
from tests.addon.scenes import run_timer


def test_diagnostics_include_device_and_versions(addon):
    run_timer(session.poll_warm_up)
    assert session.status["device"] in session.describe_status()
    text = preferences.format_diagnostics()
    assert bpy.app.version_string in text
    assert f"torch: {session.status['versions']['torch']}" in text
