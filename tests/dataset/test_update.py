"""`pack --update`: whatever came before, the set ends as a fresh `pack` of the labels would make it."""

import itertools
import json
import random
import shutil
import tarfile
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from clipmill.settings.sources import SourceSettings
from clipmill.storage import output
from clipmill.video.cut import hash_of
from clipmill.video.image.perceptual_hash import NEAR_DUPLICATE_BITS, distance
from tests.support.campaigns import clipmill
from tests.support.packing import labelled, patterned
from tests.support.reels import film, scene, write_reel
from tests.support.sets import IDS, changed, contents, index, pack
from tests.support.videos import Take, write_video

SAMPLE = Path(__file__).parents[1] / "samples" / "pack-v1"
FORMS = ["webdataset", "videofolder", "folder"]


class Killed(BaseException):
    pass


def kill_after(steps, monkeypatch):
    """After so many writes and deletions. A write that is cut short leaves its hidden file."""
    left, writing, delete = itertools.count(steps, -1), output._OnDisk.writing, output._OnDisk.delete

    def write(self, **options):
        if next(left) > 0:
            return writing(self, **options)
        if self.path.parent.is_dir():
            self.path.with_name(f".{self.path.name}.0123abcd.partial").write_bytes(b"half")
        raise Killed

    def remove(self):
        if next(left) <= 0:
            raise Killed
        delete(self)

    monkeypatch.setattr(output._OnDisk, "writing", write)
    monkeypatch.setattr(output._OnDisk, "delete", remove)


def loaded(out):
    """Each clip's split, row and video by its job id, as a loader finds them. It fails if a file is missing."""
    for path in sorted(out.glob("[tv]*/**/[!.]*")):
        split = path.relative_to(out).parts[0]
        if path.suffix == ".tar":
            with tarfile.open(path) as tar:
                files = {member.name: tar.extractfile(member).read() for member in tar}
            rows = [json.loads(content) for name, content in files.items() if name.endswith(".json")]
            assert [files[f"{row['key']}.txt"].decode() for row in rows] == [row["text"] for row in rows]
            yield from ((row["job_id"], split, row, files[f"{row['key']}.mp4"], None) for row in rows)
        elif path.name == "metadata.parquet":
            for row in pq.read_table(path).to_pylist():
                yield row["job_id"], split, row, path.with_name(row["file_name"]).read_bytes(), None
        elif path.name == "metadata.jsonl":
            for row in map(json.loads, path.read_text().splitlines()):
                video = path.with_name(row["video"])
                yield row["job_id"], split, row, video.read_bytes(), video.with_suffix(".txt").read_text()
        elif path.suffix == ".mp4" and path.parent.name == split:
            assert path.with_suffix(".txt").is_file()


def summary(out):
    """All that does not depend on which shard a clip is in."""
    rows = sorted((row | {"shard": None} for row in index(out.parent)), key=lambda row: row["key"])
    files = sorted(path.name for path in out.rglob("*") if path.is_file() and "-0000" not in path.name)
    files = [name for name in files if name != "metadata.parquet" and not name.startswith("compared-")]
    lists = [sorted((out / name).read_text().splitlines()) for name in ("failed.jsonl", "duplicates.jsonl")]
    clips = sorted(loaded(out), key=lambda clip: clip[0])
    return clips, rows, files, lists


@pytest.fixture(scope="module")
def choices(tmp_path_factory):
    """For each job id, the clips that it may stand for. One video is a copy of another, and one is gone."""
    folder = tmp_path_factory.mktemp("choices")
    paths = [write_video(folder / f"{n}.mp4", 16, paint=patterned(n % 5)) for n in range(7)]
    made = {
        f"job-{n}-{start}": [
            labelled(path, start, start + length, job_id=f"job-{n}-{start}", url=f"{n}.mp4") for length in (5, 7)
        ]
        for n, path in enumerate(paths)
        for start in (0, 8)
    }
    paths[6].unlink()
    return folder, made


@pytest.mark.slow
@pytest.mark.parametrize(("seed", "form"), [*enumerate(FORMS)])
def test_any_updates_killed_anywhere_end_as_a_fresh_pack(tmp_path, choices, reads, monkeypatch, form, seed):
    (folder, clips), draw, labels = choices, random.Random(seed), {}
    monkeypatch.chdir(folder)
    flags = ["--format", form, "--shard-size", 3, "--validation", 0.5, "--drop-duplicates", "--partial"]
    # With these on both sides, neither split ever has to be given a video.
    always = [clips[f"job-{n}-0"][0] for n in range(4)]
    for step in range(6):
        for job_id in draw.sample(sorted(clips.keys() - {one.job_id for one in always}), 5):
            labels[job_id] = draw.choice(
                [None, draw.choice(clips[job_id]), changed(labels.get(job_id) or clips[job_id][0], caption=f"{step}.")]
            )
        now = [*always, *filter(None, labels.values())]
        update = [*flags, "--update", "--force", *draw.choice([[], [], ["--text", "{job_id}: {caption}"]])]
        with monkeypatch.context() as patch:
            kill_after(draw.randrange(16), patch)
            try:
                pack(tmp_path, now, *update, "--part", draw.choice(["0/1", "0/1", "1/2"]))
            except (Killed, BaseExceptionGroup):
                assert all(video for *_, video, _ in loaded(tmp_path / "out"))
        if step % 2:  # otherwise, the next update begins on a half-finished one
            parts = draw.choice([["0/1"], ["1/2", "0/2"]])
            assert [pack(tmp_path, now, *update, "--part", part).exit_code for part in parts] == [0] * len(parts)
            (fresh := tmp_path / f"fresh-{step}").mkdir()
            pack(fresh, now, *update)
            assert summary(tmp_path / "out") == summary(fresh / "out")
            assert (tmp_path / "out" / "README.md").read_text() == (fresh / "out" / "README.md").read_text()


@pytest.mark.parametrize("form", FORMS)
def test_only_what_changed_is_cut_and_written_and_a_takedown_leaves_no_trace(tmp_path, results, reads, form):
    flags = ["--format", form, "--shard-size", 2]
    pack(tmp_path, results[:8], *flags)
    before, shards = contents(tmp_path / "out"), {row["job_id"]: row["shard"] for row in index(tmp_path)}
    times = {path: path.stat().st_mtime_ns for path in tmp_path.glob("out/train/**/*.[mt][pa][4r]")}
    reads.clear()
    labels = [changed(results[0], caption="Redone."), *results[1:]]
    flags += ["--update", "--where", f"job_id <> '{IDS[6]}'"]
    assert "1 to add, 1 to rewrite, 1 to remove" in pack(tmp_path, labels, *flags, "--dry-run").stdout
    assert contents(tmp_path / "out") == before
    (cache := tmp_path / "out" / "train" / "mine.mp4").write_bytes(b"A trainer's.")
    assert "1 to add, 1 to rewrite, 1 to remove" in pack(tmp_path, labels, *flags).stdout
    assert (reads, cache.exists()) == ([IDS[8]], True)
    cache.unlink()
    assert {job: row["text"] for job, _, row, *_ in loaded(tmp_path / "out")} == {
        one.job_id: one.caption for one in labels if one.job_id != IDS[6]
    }
    moved = {path.name for path, time in times.items() if not path.exists() or path.stat().st_mtime_ns != time}
    assert moved == ({Path(shards[IDS[n]]).name for n in (0, 6)} if form == "webdataset" else {f"{IDS[6]}.mp4"})
    for name, content in contents(tmp_path / "out").items():
        table = pq.read_table(tmp_path / "out" / name) if name.endswith(".parquet") else None
        assert IDS[6] not in f"{name} {content} {table and (table.to_pylist(), table.schema.metadata)}"


def test_the_same_labels_as_a_table_change_nothing(tmp_path, results, reads):
    pack(tmp_path, results)
    clipmill(None, "export", tmp_path / "labels.parquet", "--from", tmp_path / "labels.jsonl")
    run = clipmill(None, "pack", tmp_path / "labels.parquet", "--out", tmp_path / "out", "--update")
    assert "0 to add, 0 to rewrite, 0 to remove" in run.stdout
    assert "9 packed, 9 of them earlier" in run.stdout


def test_a_video_that_was_replaced_and_labelled_again_is_cut_again(tmp_path, reads):
    videos = []
    for seed in range(2):
        result = labelled(write_video(tmp_path / "a.mp4", 8, paint=patterned(seed)), 1, 6)
        run = pack(tmp_path, [result], "--update")
        videos += [video for *_, video, _ in loaded(tmp_path / "out")]
    assert "1 to rewrite (1 to cut again)" in run.stdout
    assert len(set(videos)) == 2


def test_a_later_pass_that_sampled_other_frames_cuts_nothing_again(tmp_path, reads):
    path = write_reel(tmp_path / "a.mp4", film(scene(1), 24, pan=0.3))
    first, later = (labelled(path, planner=Take(count, 64, 64)) for count in (12, 3))
    assert distance(hash_of(first), hash_of(later)) > NEAR_DUPLICATE_BITS
    pack(tmp_path, [first])
    pack(tmp_path, [later], "--update")
    assert len(reads) == 1
    replaced = labelled(write_reel(path, film(scene(2), 24, pan=0.3)), planner=Take(12, 64, 64))
    assert "1 to cut again" in pack(tmp_path, [replaced], "--update", "--dry-run").stdout


def test_a_video_that_was_moved_to_fill_a_split_stays_there_with_its_later_clips(tmp_path, results, reads):
    for moved in (results[:6], results[3:], results[:3] + results[6:]):
        shutil.rmtree(tmp_path / "out", ignore_errors=True)
        pack(tmp_path, moved[::3], "--validation", 0.0001)
        sides = {row["url"]: row["split"] for row in index(tmp_path)}
        pack(tmp_path, [one for one in results if one not in moved[::3]], "--validation", 0.0001, "--update", "--force")
        assert sorted(sides.values()) == ["train", "validation"]
        assert {(row["url"], row["split"]) for row in index(tmp_path) if row["url"] in sides} == sides.items()


def test_the_last_video_can_be_taken_down(tmp_path, results, reads):
    pack(tmp_path, results[:6], "--format", "folder", "--validation", 0.5)
    flags = ["--format", "folder", "--validation", 0.5, "--update", "--force", "--where", "false"]
    assert pack(tmp_path, results[:6], *flags).exit_code == 0
    assert (index(tmp_path), [*tmp_path.glob("out/[tv]*/*")]) == ([], [])


@pytest.mark.parametrize("version", [1, 2])
def test_a_stored_set_is_updated_without_its_source(tmp_path, monkeypatch, reads, version):
    monkeypatch.chdir(shutil.copytree(SAMPLE, tmp_path / "sample"))
    shutil.copytree(SAMPLE.with_name(f"pack-v{version}") / "set", "set", dirs_exist_ok=True)
    if version == 2:
        assert "1 of them earlier" in clipmill(None, "pack", "labels.jsonl", "--out", "set").stdout
    [(*_, video, _)] = loaded(Path("set"))
    Path("labels.jsonl").write_text(Path("labels.jsonl").read_text().replace("Two frames.", "Redone."))
    assert "0 to add, 1 to rewrite" in clipmill(None, "pack", "labels.jsonl", "--out", "set", "--update").stdout
    assert [(row["text"], same) for _, _, row, same, _ in loaded(Path("set"))] == [("Redone.", video)]
    assert not reads


@pytest.mark.parametrize("parts", [["0/1"], ["1/2", "0/2"]])
def test_a_half_finished_set_of_version_1_is_resumed(tmp_path, monkeypatch, reads, parts):
    """One of two parts had run. The other was killed after it wrote a shard, and before that shard's record."""
    monkeypatch.chdir(shutil.copytree(SAMPLE.with_name("pack-v1-unfinished"), tmp_path / "sample"))
    for number in range(3):
        write_video(Path(f"{number}.mp4"), 12, paint=patterned(number))
    begun, done = contents(Path("set/train")), {job_id for job_id, *_ in loaded(Path("set"))}
    Path("set/validation").mkdir(exist_ok=True)
    shutil.copy(next(Path("set/train").iterdir()), "set/validation/validation-000000.tar")
    Path("set/validation/.validation-000001.tar.0123abcd.partial").write_bytes(b"half")
    command = ["pack", "labels.jsonl", "--shard-size", 2, "--validation", 0.3]
    assert [clipmill(None, *command, "--out", "set", "--part", part).exit_code for part in parts] == [0] * len(parts)
    assert (len(begun), len(reads), done & set(reads)) == (3, 9 - len(done), set())
    assert begun.items() <= contents(Path("set/train")).items()
    clipmill(None, *command, "--out", "fresh")
    assert contents(Path("set")).keys() == contents(Path("fresh")).keys()
    assert [clip[:3] for clip in loaded(Path("set"))] == [clip[:3] for clip in loaded(Path("fresh"))]
    assert pq.read_table("set/index.parquet") == pq.read_table("fresh/index.parquet")


def test_a_shard_of_version_1_that_is_cut_off_is_mended(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(SAMPLE, tmp_path / "sample"))
    whole = (shard := Path("set/train/train-000000.tar")).read_bytes()
    shard.write_bytes(whole[:4096])
    assert clipmill(None, "pack", "labels.jsonl", "--out", "set").exit_code == 0
    assert shard.read_bytes() == whole


@pytest.mark.parametrize("form", ["webdataset", "folder"])
def test_a_set_in_a_store_is_updated_in_parts(tmp_path, results, s3, reads, form):
    store = ["--set", f"sources.stores.s3={json.dumps(s3.store(access_key_id='admin'))}"]
    flags, url = ["--format", form, "--shard-size", 2, *store], f"s3://clips/updated-{form}"
    pack(tmp_path, results[:6], *flags, out=url)
    labels = [changed(results[3], caption="Redone."), *results[4:]]
    for part in ("1/2", "0/2"):
        assert pack(tmp_path, labels, *flags, "--update", "--part", part, out=url).exit_code == 0
    assert sorted(reads) == sorted(IDS)
    pack(tmp_path, labels, *flags)
    stored = output.locate(url, SourceSettings(stores={"s3": s3.store(access_key_id="admin")}))
    for name in stored.files():
        output.locate(tmp_path / "copy" / name, SourceSettings()).write_bytes((stored / name).read_bytes())
    assert sorted(loaded(tmp_path / "copy")) == sorted(loaded(tmp_path / "out"))
    assert len([*tmp_path.glob("copy/train/*.mp4")]) == len([*tmp_path.glob("out/train/*.mp4")])
