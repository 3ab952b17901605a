"""Copies that only embeddings point to: which one stays, and on which side of the split."""

import hashlib
import shutil
from itertools import count
from pathlib import Path

import numpy as np
import pytest

from clipmill.errors import ConfigError
from tests.support.campaigns import clipmill
from tests.support.copies import STAMP, copy_of, take
from tests.support.packing import labelled, patterned
from tests.support.sets import changed, contents, index, lines, pack
from tests.support.videos import write_video

FAST = ["--preset", "ultrafast"]
EDITS = {
    "mirrored": "hflip,scale=240:144",
    "cropped": "crop=288:172,scale=320:192",
    "pillarboxed": "pad=448:192:64:0",
    "trimmed": "trim=0.4,setpts=PTS-STARTPTS",
    "stamped": f"{STAMP},scale=480:288",
}


def embedded(result, angle=0.0, overlay=None, **fields):
    details = {"embedded_by": {"embedding": {"name": "siglip", "revision": None}}}
    scores = {} if overlay is None else {"scores": {"embedding": {"overlay": overlay}}}
    return changed(result, details | scores, embedding=[float(np.cos(angle)), float(np.sin(angle))], **fields)


@pytest.fixture(scope="module")
def clips(tmp_path_factory):
    folder = tmp_path_factory.mktemp("copies")
    paths = {"whole": take(folder / "a.mp4", right=3), "another": take(folder / "b.mp4", down=3)}
    paths |= {name: copy_of(paths["whole"], filters) for name, filters in EDITS.items()}
    # A stamp makes a copy less similar than another take is.
    return {name: embedded(labelled(path, job_id=name), 0.6 * (name == "stamped")) for name, path in paths.items()}


def dropped(folder):
    return {row["job_id"]: row["kept"] for row in lines(folder, "duplicates.jsonl")}


def sides(folder):
    return {row["job_id"]: row["split"] for row in index(folder)}


def test_every_kind_of_copy_gives_way_to_the_clean_and_whole_clip_until_that_is_taken_down(tmp_path, clips, reads):
    flags = [*FAST, "--drop-duplicates", "--shard-size", 2, "--update"]
    for part in ("1/2", "0/2"):
        pack(tmp_path, clips.values(), *flags, "--part", part)
    assert (dropped(tmp_path), sides(tmp_path).keys()) == (dict.fromkeys(EDITS, "whole"), {"whole", "another"})
    reads.clear()
    pack(tmp_path, [changed(one, caption="Redone.") for one in clips.values()], *flags)
    assert not reads
    pack(tmp_path, clips.values(), *flags, "--where", "job_id <> 'whole'")
    assert dropped(tmp_path) == dict.fromkeys(EDITS.keys() - {"cropped"}, "cropped")
    assert not any(b"whole" in content for content in contents(tmp_path / "out").values())


def test_a_score_for_an_overlay_decides_where_the_frames_do_not(tmp_path, clips):
    pack(
        tmp_path, [embedded(clips["whole"], overlay=0.9), embedded(clips["mirrored"], overlay=0.1)], "--drop-duplicates"
    )
    assert dropped(tmp_path) == {"whole": "mirrored"}


def test_the_events_of_a_copy_go_with_it(tmp_path, clips, reads):
    steps = [{"start_seconds": start, "end_seconds": start + 0.5, "text": "Move."} for start in (0, 1)]
    labels = [changed(clips[name], steps=steps) for name in ("whole", "mirrored")]
    pack(tmp_path, labels, "--events", "steps", "--frames", 10, "--drop-duplicates")
    assert [row["job_id"] for row in index(tmp_path)] == ["whole"] * 2
    assert [row["key"] for row in lines(tmp_path, "duplicates.jsonl")] == [
        "mirrored-0000000-0000500",
        "mirrored-0001000-0001500",
    ]


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    """Two clips of each of three videos."""
    folder = tmp_path_factory.mktemp("small")
    paths = [write_video(folder / f"{n}.mp4", 12, paint=patterned(n)) for n in range(3)]
    return [[labelled(path, start, start + 5) for start in (0, 6)] for path in paths]


def test_of_more_copies_than_a_clip_is_compared_with_one_stays(tmp_path, small, reads, monkeypatch):
    monkeypatch.setattr("clipmill.dataset.candidates.NEAREST", 2)
    unhashed, order = changed(small[0][0], {"measurements": None}), "adgbehcf"
    pack(tmp_path, [embedded(unhashed, at / 20, job_id=name) for at, name in enumerate(order)], "--drop-duplicates")
    assert dropped(tmp_path) == dict.fromkeys("bcdefgh", "a")


@pytest.fixture
def drawn(tmp_path, monkeypatch):
    """Gives clips a new file, whose name draws the side that is asked for at a share of a half."""
    monkeypatch.chdir(tmp_path)
    names = (f"{number}.mp4" for number in count())

    def as_file(side, **clips):
        held = side == "validation"
        name = next(n for n in names if (int.from_bytes(hashlib.sha256(n.encode()).digest()) % 2**56 < 2**55) == held)
        shutil.copy(next(iter(clips.values())).url, name)
        return [changed(one, job_id=job_id, url=name) for job_id, one in clips.items()]

    return as_file


@pytest.mark.parametrize("flags", [[], ["--drop-duplicates"]])
def test_videos_that_share_footage_lie_on_one_side_in_any_order_of_parts(tmp_path, small, drawn, reads, flags):
    (first, second), other, _ = small
    labels = [
        *drawn("train", a=first),
        *drawn("validation", b=first, c=second),
        *drawn("validation", d=second),
        *drawn("validation", e=other[0]),
    ]
    for part in ("1/2", "0/2"):
        pack(tmp_path, labels, *flags, "--validation", 0.5, "--shard-size", 1, "--part", part)
    assert sides(tmp_path) == dict.fromkeys("ac" if flags else "abcd", "train") | {"e": "validation"}


def test_a_mirrored_copy_is_kept_from_the_other_side_and_another_take_is_not(tmp_path, clips, drawn, reads):
    labels = [
        *drawn("train", a=clips["whole"]),
        *drawn("validation", b=clips["mirrored"]),
        *drawn("validation", c=clips["another"]),
    ]
    pack(tmp_path, labels, *FAST, "--validation", 0.5)
    assert sides(tmp_path) == {"a": "train", "b": "train", "c": "validation"}


def test_validation_does_not_lose_its_only_video(tmp_path, small, drawn, reads):
    labels = [*drawn("train", a=small[0][0]), *drawn("validation", b=small[0][0]), *drawn("train", c=small[1][0])]
    pack(tmp_path, labels, "--validation", 0.5)
    assert sides(tmp_path) == {"a": "validation", "b": "validation", "c": "train"}
    assert "validation stays empty" in pack(tmp_path, labels[:2], "--validation", 0.5, out=tmp_path / "two").stderr


def test_in_an_update_a_copy_joins_its_original_or_is_left_out_and_no_clip_moves(tmp_path, small, drawn, reads):
    (first, second), other, _ = small
    flags, before = ["--validation", 0.5, "--update"], {"held": "validation", "trained": "train"}
    labels = [*drawn("validation", held=first), *drawn("train", trained=second)]
    pack(tmp_path, labels, *flags)
    labels += [*drawn("train", copy=first), *drawn("train", both=first, leak=second), *drawn("train", new=other[0])]
    for _ in range(2):
        reads.clear()
        assert "5 packed" in pack(tmp_path, labels, *flags).stdout
        assert sides(tmp_path) == before | {"copy": "validation", "both": "validation", "new": "train"}
        assert dropped(tmp_path) == {"leak": "trained"}
    assert not reads
    pack(tmp_path, [labels[0], *labels[2:]], *flags)
    assert (sides(tmp_path)["leak"], (tmp_path / "out" / "duplicates.jsonl").exists()) == ("validation", False)


def test_stored_comparisons_are_used_and_a_damaged_file_of_them_is_named(tmp_path, monkeypatch, reads):
    monkeypatch.chdir(shutil.copytree(Path(__file__).parents[1] / "samples" / "pack-v2-copies", tmp_path / "sample"))
    command = ["pack", "labels.jsonl", "--out", "set", "--drop-duplicates"]
    assert "1 packed, 1 of them earlier; 1 near-duplicates" in clipmill(None, *command).stdout
    assert not reads
    [file] = Path("set/.pack").glob("compared-*")
    file.write_bytes(b"half")
    with pytest.raises(ConfigError, match=f"{file.name} is damaged; delete it"):
        clipmill(None, *command)
