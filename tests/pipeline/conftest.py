import pytest

from tests.support.videos import write_video


@pytest.fixture(scope="session")
def root(tmp_path_factory):
    return tmp_path_factory.mktemp("videos")


@pytest.fixture(scope="session")
def video(root):
    """Twenty seconds at 10 frames a second."""
    return str(write_video(root / "video.mp4", 200, fps=10, options={"g": "20"}))
