"""Things that a test may need from outside the repository. Under CI a missing one fails."""

import os
import shutil
from pathlib import Path

import pytest

SHARED = Path(__file__).resolve().parents[2] / "shared"


def _missing(reason):
    (pytest.fail if os.environ.get("IMPLANTC_REQUIRE_ALL") else pytest.skip)(reason)


def shared(relative):
    """Return the path of a file in ../shared."""
    if not (SHARED / relative).exists():
        _missing(f"needs ../shared/{relative}")
    return SHARED / relative


def tool(name):
    """Return the path of a system program."""
    return shutil.which(name) or _missing(f"needs {name} on the PATH")
