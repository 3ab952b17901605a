import os

import pytest

from clipmill.errors import Code
from clipmill.storage import local
from tests.support.decoding import InProcess, numbers
from tests.support.videos import write_video


@pytest.fixture
def root(tmp_path):
    (tmp_path / "root").mkdir()
    return tmp_path / "root"


@pytest.mark.parametrize("name", ["a b.mp4", "take #1?.mp4", "100%.mp4", "a%20b.mp4", "机器人.mp4", "cos:mos.mp4"])
def test_any_name_is_read_as_a_path_and_as_a_file_url(root, name):
    path = write_video(root / "plain.mp4").rename(root / name)
    for url in (path, path.as_uri(), f"file://{path}", f"file://localhost{path}"):
        assert InProcess(local_roots=[root]).sample(url).end_frame == 29


def test_nothing_outside_the_roots_is_read_and_the_refusal_does_not_tell_what_exists(root, tmp_path):
    (tmp_path / "root2").mkdir()
    outside = write_video(tmp_path / "root2" / "a.mp4")
    (root / "link.mp4").symlink_to(outside)
    (root / "folder").symlink_to(outside.parent)
    urls = [outside, outside.with_name("absent.mp4"), root / "../root2/a.mp4", root / "link.mp4", root / "folder/a.mp4"]
    for url in [*urls, f"file://{root}/%2e%2e/root2/a.mp4", f"file://other{root}/a.mp4", f"concat:{outside}"]:
        assert InProcess(local_roots=[root]).refusal(url).code is Code.SOURCE_FORBIDDEN, url
    assert InProcess(local_roots=[]).refusal(outside).code is Code.SOURCE_FORBIDDEN


def test_links_that_stay_inside_are_followed(root, tmp_path):
    (root / "link.mp4").symlink_to(write_video(root / "a.mp4"))
    (tmp_path / "mount").symlink_to(root)
    assert InProcess(local_roots=[tmp_path / "mount"]).sample(tmp_path / "mount" / "link.mp4").end_frame == 29


def test_what_is_no_file_is_refused_at_once(root):
    os.mkfifo(root / "pipe")
    (root / "loop").symlink_to(root / "loop")
    decoder = InProcess(local_roots=[root])
    assert [decoder.refusal(root / name).code for name in ("pipe", "", "absent", "loop", "x" * 300)] == [
        *[Code.VIDEO_UNREADABLE] * 2,
        *[Code.SOURCE_NOT_FOUND] * 3,
    ]


def test_a_settled_file_keeps_its_key_until_it_is_overwritten(root, monkeypatch):
    monkeypatch.setattr(local, "_SETTLE_SECONDS", -1)
    path, decoder = write_video(root / "a.mp4"), InProcess(local_roots=[root])
    key = decoder.sample(path).key
    assert InProcess(local_roots=[root]).sample(path).key == key
    write_video(root / "new.mp4", first=100).rename(path)
    again = decoder.sample(path)
    assert (again.key != key, numbers(again)[0]) == (True, 100)
