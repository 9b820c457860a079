"""Fixtures that several test files share. Treat what they return as read-only."""

import atexit
import os
import sys

import pytest
from hypothesis import settings

import engine
from engine import examples, transfer

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=25)
settings.load_profile("seeded")

exit_status = pytest.ExitCode.INTERNAL_ERROR


def pytest_sessionfinish(exitstatus):
    global exit_status
    exit_status = exitstatus


@atexit.register
def exit_without_blender_shutdown():
    """Blender stops its threads only when `bpy` is freed. Test tools keep modules alive."""
    if "bpy" in sys.modules:
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(exit_status)


@pytest.fixture(scope="session")
def source():
    return examples.fox("stand", 2000, seed=0)


@pytest.fixture(scope="session")
def target():
    return examples.fox("walk", 1500, seed=1)


@pytest.fixture(scope="session")
def source_uv(source):
    """A UV map of the source fox with many seams."""
    return transfer.unwrap(source.shape, 512)


@pytest.fixture(scope="session")
def truth(source, target):
    return examples.true_match(source, target)


@pytest.fixture(scope="session")
def matched(source, target):
    return engine.match(source.shape, target.shape)
