"""Steps and speech in a set: as WebVTT beside each clip, and as clips of their own."""

import tarfile

import av
import pytest

from clipmill.errors import ConfigError
from clipmill.schema.timed import timed_text
from tests.support.campaigns import clipmill
from tests.support.decoding import ffmpeg
from tests.support.packing import Played, labelled, patterned
from tests.support.sets import changed, contents, index, lines, pack
from tests.support.videos import write_video

FORMS = ["webdataset", "videofolder", "folder"]
STEPS = [timed_text(0, 0.45, "Reach."), timed_text(0.45, 1.7, "Lift."), timed_text(1.7, 2, "Drop.")]
SPEECH = [timed_text(0.2, 0.8, "Up we go."), timed_text(1.5, 1.9, "Oops.")]


@pytest.fixture(scope="module")
def clips(tmp_path_factory):
    """Frames 5 to 24 of three videos, at ten a second."""
    folder = tmp_path_factory.mktemp("timed")
    paths = [write_video(folder / f"{name}.mp4", 30, fps=10, paint=patterned(ord(name))) for name in "abc"]
    return [labelled(path, 5, 24, job_id=path.stem, steps=STEPS, speech=SPEECH) for path in paths]


def files(folder):
    """Of the clips, by name, also from inside tar files."""
    found = {}
    for path in folder.glob("out/[tv]*/**/*.*"):
        if path.suffix == ".tar":
            with tarfile.open(path) as tar:
                found |= {member.name: tar.extractfile(member).read() for member in tar}
        elif path.stem != "metadata":
            found[path.name] = path.read_bytes()
    return found


def cues(folder, name):
    """As FFmpeg reads them."""
    (path := folder / "read.vtt").write_bytes(files(folder)[name])
    with av.open(path) as file:
        assert file.format.name == "webvtt"
        return [
            (packet.pts / 1000, (packet.pts + packet.duration) / 1000, packet.decode()[0].dialogue.decode())
            for packet in file.demux()
            if packet.size
        ]


@pytest.mark.parametrize("form", FORMS)
def test_each_timed_answer_is_written_rewritten_and_removed(tmp_path, clips, reads, form, datasets):
    flags = ["--format", form, "--shard-size", 2, "--update"]
    others = {"objects": [{"start_seconds": "0", "end_seconds": 1, "text": "a"}], "vector": [0.6, 0.8]}
    pack(tmp_path, [changed(clips[0], **others), changed(clips[1], steps=None, speech=[], vector=[]), clips[2]], *flags)
    names = {f"{key}.{task}.vtt" for key in "abc" for task in ("speech", "steps")}
    assert {name for name in files(tmp_path) if name.endswith(".vtt")} == names
    assert cues(tmp_path, "a.steps.vtt") == [(0, 0.45, "Reach."), (0.45, 1.7, "Lift."), (1.7, 2, "Drop.")]
    assert cues(tmp_path, "b.steps.vtt") == cues(tmp_path, "b.speech.vtt") == []
    load = (
        {"path": str(tmp_path / "out")}
        if form == "webdataset"
        else {"path": "videofolder", "data_dir": tmp_path / "out"}
    )
    assert len(datasets.load_dataset(**{key: str(value) for key, value in load.items()}, split="train")) == 3

    reads.clear()
    labels = [changed(one, steps=None) for one in clips[:2]]
    assert "0 to add, 2 to rewrite, 1 to remove" in pack(tmp_path, labels, *flags).stdout
    assert {name for name in files(tmp_path) if name.endswith(".vtt")} == {"a.speech.vtt", "b.speech.vtt"}
    assert (cues(tmp_path, "b.speech.vtt"), reads) == ([(0.2, 0.8, "Up we go."), (1.5, 1.9, "Oops.")], [])


def test_a_task_that_one_clip_gains_gives_a_file_to_all(tmp_path, clips, reads):
    labels = [changed(one, steps=None, speech=None) for one in clips]
    pack(tmp_path, labels, "--shard-size", 1)
    task = "A_" + "long" * 15
    labels[0] = changed(labels[0], job_id="a" * 64, **{task: SPEECH})
    assert "1 to add, 2 to rewrite" in pack(tmp_path, labels, "--shard-size", 1, "--update").stdout
    assert len([name for name in files(tmp_path) if name.endswith(".vtt")]) == 3


@pytest.mark.parametrize("shape", [["--frames", 16], ["--frames", 8, "--fps", 5]])
def test_texts_end_with_a_clip_that_is_shortened(tmp_path, clips, reads, shape):
    pack(tmp_path, clips[:1], *shape, "--text", "{steps} / {speech} / {steps.2.text}")
    assert Played(files(tmp_path)["a.mp4"]).seconds == 1.6
    assert cues(tmp_path, "a.steps.vtt") == [(0, 0.45, "Reach."), (0.45, 1.6, "Lift.")]
    assert files(tmp_path)["a.txt"] == b"Reach. Lift. / Up we go. Oops. / "


def test_a_text_stays_text(tmp_path, clips, reads):
    texts = ["<b>R&D</b> &lt; 视频", "a\r\n\r\n00:00.500 --> 00:00.600\nb", "NOTE an instant"]
    speech = [timed_text(0, 1, texts[0]), timed_text(1, 1.5, texts[1]), timed_text(1.5, 1.5, texts[2])]
    pack(tmp_path, [changed(clips[0], speech=[*speech[::-1], timed_text(1, 0.5, "Backwards.")])])
    expected = [(0, 1, texts[0]), (1, 1.5, "a\n00:00.500 --> 00:00.600\nb"), (1.5, 1.501, texts[2])]
    assert cues(tmp_path, "a.speech.vtt") == expected


def test_each_event_is_a_clip_with_its_frames_text_and_speech(tmp_path, clips):
    run = pack(tmp_path, [*clips[:2], changed(clips[2], steps=[])], "--events", "steps", "--validation", 0.5)
    assert "no event under 'steps': 1" in run.stderr
    made, rows = files(tmp_path), [row for row in index(tmp_path) if row["job_id"] == "a"]
    assert [row["key"] for row in rows] == ["a-0000000-0000450", "a-0000450-0001700", "a-0001700-0002000"]
    assert [(row["start_frame"], row["end_frame"]) for row in rows] == [(5, 9), (10, 21), (22, 24)]
    for row, step in zip(rows, STEPS, strict=True):
        assert Played(made[f"{row['key']}.mp4"]).numbers == [*range(row["start_frame"], row["end_frame"] + 1)]
        assert made[f"{row['key']}.txt"].decode() == step["text"]
        assert [text for *_, text in cues(tmp_path, f"{row['key']}.steps.vtt")] == [step["text"]]
    assert cues(tmp_path, "a-0000450-0001700.speech.vtt") == [(0, 0.3, "Up we go."), (1, 1.2, "Oops.")]
    sides = {(row["job_id"], row["split"]) for row in index(tmp_path)}
    assert (len(sides), len(dict(sides)), {split for _, split in sides}) == (2, 2, {"train", "validation"})


def test_an_event_gets_its_frames_at_a_variable_rate(tmp_path, clips, reads):
    slowing = "setpts='if(lt(N,10),N/10,1+(N-10)/2)/TB'"
    ffmpeg("-i", clips[0].url, "-vf", slowing, "-fps_mode", "passthrough", "-bf", 0, path := tmp_path / "slowing.mp4")
    steps = [timed_text(0.2, 1.5, "Across."), timed_text(1.6, 1.9, "Within a frame."), timed_text(3, 4.6, "Over.")]
    pack(tmp_path, [labelled(path, 5, 17, steps=steps)], "--events", "steps")
    shown = [Played(files(tmp_path)[f"{row['key']}.mp4"]).numbers for row in index(tmp_path)]
    assert shown == [[7, 8, 9, 10, 11], [12], [15, 16, 17]]
    assert cues(tmp_path, "slowing-5-0001600-0001900.steps.vtt") == [(0.1, 0.4, "Within a frame.")]


@pytest.mark.parametrize("form", FORMS)
def test_an_update_cuts_only_the_events_whose_times_changed(tmp_path, clips, reads, form):
    flags = ["--events", "steps", "--format", form, "--shard-size", 2, "--text", "{steps} ({speech})", "--update"]
    pack(tmp_path, clips[:1], *flags)
    steps = [timed_text(0, 0.2, "Wait."), STEPS[1] | {"text": "Raise."}, STEPS[1] | {"text": "Hum."}, STEPS[2]]
    reads.clear()
    assert "2 to add, 2 to rewrite, 1 to remove" in pack(tmp_path, [changed(clips[0], steps=steps)], *flags).stdout
    assert len(reads) == 2
    assert {row["key"]: row["text"] for row in index(tmp_path)} == {
        "a-0000000-0000200": "Wait. ()",
        "a-0000450-0001700": "Raise. (Up we go. Oops.)",
        "a-0000450-0001700_2": "Hum. (Up we go. Oops.)",
        "a-0001700-0002000": "Drop. (Oops.)",
    }
    (fresh := tmp_path / "fresh").mkdir()
    pack(fresh, [changed(clips[0], steps=steps)], *flags)
    assert files(tmp_path) == files(fresh)


def test_events_that_cannot_be_cut_are_listed(tmp_path, clips, reads):
    labels = [changed(clips[0], steps=[*STEPS, timed_text(2, 9, "Late.")]), changed(clips[1], url=clips[2].url)]
    assert pack(tmp_path, labels, "--events", "steps", "--frames", "5,10").exit_code == 1
    assert [(row["text"], row["frames"]) for row in index(tmp_path)] == [("Reach.", 5), ("Lift.", 10)]
    failed = {row["key"]: row["code"] for row in lines(tmp_path, "failed.jsonl")}
    assert failed["a-0001700-0002000"] == failed["a-0002000-0009000"] == "wrong_shape"
    assert failed["b-0000000-0000450"] == failed["b-0000450-0001700"] == "source_changed"


def test_events_come_from_a_table_too_and_a_wrong_task_is_named(tmp_path, clips, reads):
    pack(tmp_path, clips[:1], "--events", "speech")
    before = contents(tmp_path / "out" / "train")
    clipmill(None, "export", table := tmp_path / "labels.parquet", "--from", tmp_path / "labels.jsonl")
    clipmill(None, "pack", table, "--out", tmp_path / "out", "--events", "speech", "--update")
    assert (contents(tmp_path / "out" / "train"), len(reads)) == (before, 2)
    with pytest.raises(ConfigError, match="no result has an event under 'caption'"):
        pack(tmp_path, clips, "--events", "caption")
    with pytest.raises(ConfigError, match='was begun with events "speech"'):
        pack(tmp_path, clips[:1], "--events", "steps", "--update")
