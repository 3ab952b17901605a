"""What FFmpeg's libraries do with the C heap, which Python's own tools do not see."""

import ctypes
import gc
from contextlib import closing

import pytest

from clipmill.clip import Span
from clipmill.storage.local import LocalFile
from clipmill.video.cut import Encoding, cut_clip
from clipmill.video.video import Video
from tests.support.packing import labelled, patterned
from tests.support.videos import Take, write_video, x264

libc = ctypes.CDLL(None)
pytestmark = pytest.mark.skipif(not hasattr(libc, "mallinfo2"), reason="needs glibc")
M_PERTURB = -6


class MallInfo(ctypes.Structure):
    _fields_ = [("before", ctypes.c_size_t * 7), ("in_use", ctypes.c_size_t), ("after", ctypes.c_size_t * 2)]


def bytes_in_use():
    gc.collect()
    libc.mallinfo2.restype = MallInfo
    return libc.mallinfo2().in_use


def opened(path):
    return closing(Video(LocalFile(str(path)), 1 << 26))


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts", "a.avi"])
def test_a_decoded_clip_leaves_no_memory_behind(tmp_path, name):
    path, clips = write_video(tmp_path / name, 12), 40

    def decode():
        with opened(path) as video:
            video.sample(Span(2, 5), Take(2, 32, 32))

    def growth():
        before = bytes_in_use()
        for _ in range(clips):
            decode()
        return bytes_in_use() - before

    # A leak shows in every round, and a cache that fills in some. The smallest of FFmpeg's packets takes 112 bytes.
    assert any(growth() < 64 * clips for _ in range(8))


def test_a_cut_does_not_depend_on_what_memory_held_before(tmp_path):
    """With AVX-512, x264 reads memory that it never wrote. This clip is one whose bytes then differ."""
    path = write_video(tmp_path / "a.mp4", 36, paint=patterned(0), **x264("open-gop=1"))
    result, files = labelled(path, 2, 11), set()
    for filling in (1, 254, 255):
        libc.mallopt(M_PERTURB, filling)
        try:
            with opened(path) as video:
                files.add(cut_clip(result, Encoding(), video).data.tobytes())
        finally:
            libc.mallopt(M_PERTURB, 0)
    assert len(files) == 1
