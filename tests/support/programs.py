"""System programs that some tests run."""

import os
import shutil
import socket

import pytest


def need(*names):
    """The path of the first of these programs that is installed. Without one the test is skipped, except in CI."""
    for name in names:
        if path := shutil.which(name):
            return path
    missing = f"{' or '.join(names)} is not installed"
    if os.environ.get("CI"):
        pytest.fail(missing)
    pytest.skip(missing)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]
