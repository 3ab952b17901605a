import json
import os
import subprocess
import sys
import zipfile

import pytest

from devtools.places import CACHE, ROOT
from tests.support.scripted import CAPTION
from tests.support.videos import write_video

UV = CACHE / "uv" / "bin" / "uv"


def test_a_wheel_and_a_git_url_each_label_a_video_with_the_declared_dependencies_alone(tmp_path, remote_engine):
    if not UV.exists():
        pytest.skip("uv is not installed; `make test` installs it")

    def run(*command):
        done = subprocess.run(command, cwd=tmp_path, env=os.environ | remote_engine, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    run(UV, "build", "--wheel", "--python", sys.executable, "--out-dir", ".", ROOT)
    [wheel] = tmp_path.glob("*.whl")
    source = ROOT / "service"
    files = [path for path in (source / "clipmill").rglob("*.*") if path.suffix != ".pyc"]
    assert {path.relative_to(source).as_posix() for path in files} <= set(zipfile.ZipFile(wheel).namelist())

    run(UV, "venv", "--python", sys.executable, "venv")
    clipmill, video = tmp_path / "venv" / "bin" / "clipmill", write_video(tmp_path / "a.mp4")
    install = [UV, "pip", "install", "--python", "venv", "--constraints", ROOT / "constraints.txt"]
    for package in (wheel, f"clipmill @ git+{ROOT.as_uri()}"):
        run(*install, "--reinstall-package", "clipmill", package)
        assert json.loads(run(clipmill, "label", video))["caption"] == CAPTION
