"""Find the programs that tests need."""

import os
import shutil

import pytest

from devtools.places import CACHE


def need(program):
    """The program's path, from PATH or the cache's `tools` folder. Without it the test skips."""
    path = shutil.which(program, path=os.pathsep.join([os.environ["PATH"], str(CACHE / "tools" / "bin")]))
    if path is None:
        pytest.skip(f"{program} is not installed")
    return path
