"""`clipmill pack` as a user runs it, and its output as the trainers' own libraries load it."""

import json
import shutil
import subprocess
import sys
import tarfile
import threading
import time
from pathlib import Path

import fsspec
import pyarrow.parquet as pq
import pytest
import webdataset

from clipmill.errors import ConfigError
from clipmill.schema.result import Result
from tests.support.campaigns import clipmill
from tests.support.decoding import ffmpeg
from tests.support.packing import Played, labelled, patterned
from tests.support.s3 import KEY_ID, SECRET
from tests.support.videos import write_video, x264

SAMPLE = Path(__file__).parents[1] / "samples" / "pack-v1"
ONE_DECODER = ("--set", "decode.processes=1")
IDS = ["../../etc/passwd", "a.b.c", "A.B.C", "视频 1", "__meta__", "x" * 1000, "plain-id_1", "test", "\n"]
TAGS = [
    {"primary_category": "robot", "sub_tags": {"scenes": "kitchen"}},
    {"primary_category": "physics", "sub_tags": {"physics_principles": ["Optical Phenomena"]}},
    {"primary_category": "<b>a|b</b>", "sub_tags": {}},
]


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    """Three clips of each of three videos. Their answers and metadata differ in shape."""
    folder, made = tmp_path_factory.mktemp("sources"), []
    for video, tag in enumerate(TAGS):
        path = write_video(folder / f"{video}.mp4", 36, paint=patterned(video), **x264("open-gop=1"))
        for start in (2, 13, 24):
            metadata = [None, {"n": 1}, {"n": "one", "more": [1]}][video]
            made.append(labelled(path, start, start + 9, job_id=IDS[len(made)], tag=tag, metadata=metadata))
    return made


@pytest.fixture(scope="module")
def datasets(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        import datasets

        patch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
        patch.setattr(datasets.config, "HF_UPDATE_DOWNLOAD_COUNTS", False)
        patch.setattr(datasets.config, "HF_DATASETS_CACHE", cache := tmp_path_factory.mktemp("datasets"))
        patch.setattr(datasets.config, "DOWNLOADED_DATASETS_PATH", cache / "downloads")
        yield datasets


def write_labels(folder, results):
    (folder / "labels.jsonl").write_bytes(b"".join(result.to_json() + b"\n" for result in results))
    return folder / "labels.jsonl"


def pack(folder, results, *flags, out=None):
    return clipmill(None, "pack", write_labels(folder, results), "--out", out or folder / "out", *ONE_DECODER, *flags)


def changed(result, details=None, **fields):
    return Result(**result.model_dump() | fields | {"details": result.details.model_dump() | (details or {})})


def index(folder):
    return pq.read_table(folder / "out" / "index.parquet").to_pylist()


def lines(folder, name):
    return [json.loads(line) for line in (folder / "out" / name).read_text().splitlines()]


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def assert_whole(clips, results):
    """`clips` gives each one's row, text and MP4 file."""
    clips = [(Result.model_validate_json(row["result"]), text, Played(video).numbers) for row, text, video in clips]
    expected = [(one, one.caption, [*range(one.start_frame, one.end_frame + 1)]) for one in results]
    assert sorted(clips, key=lambda clip: clip[0].job_id) == sorted(expected, key=lambda clip: clip[0].job_id)


def by_webdataset(shards):
    samples = webdataset.WebDataset(shards, shardshuffle=False).decode()
    return [(sample["json"], sample["txt"], sample["mp4"]) for sample in samples]


@pytest.fixture(scope="module")
def packed(tmp_path_factory, results):
    folder = tmp_path_factory.mktemp("packed")
    assert pack(folder, results, "--shard-size", 2, "--validation", 0.3).exit_code == 0
    return folder


def test_webdataset_loads_each_clip_with_its_label(packed, results):
    assert_whole(by_webdataset([str(path) for path in (packed / "out").glob("*/*.tar")]), results)


def test_keys_are_safe_and_the_index_says_where_each_is(packed):
    rows = index(packed)
    assert len({row["key"].lower() for row in rows}) == len(IDS)
    assert {"plain-id_1", "test"} < {row["key"] for row in rows}
    for row in rows:
        assert row["key"].replace("-", "").replace("_", "").isalnum()
        assert row["key"].isascii()
        with tarfile.open(packed / "out" / row["shard"]) as tar:
            stored = json.load(tar.extractfile(row["key"] + ".json"))
        assert stored | {"split": row["split"], "shard": row["shard"]} == row
        assert (row["frames"], row["seconds"], row["width"], row["copied"]) == (10, 0.333333, 64, False)


def test_datasets_loads_the_shards_by_the_card_with_no_source_on_both_sides(packed, results, datasets):
    splits = datasets.load_dataset(str(packed / "out"))
    train, validation = ({row["json"]["url"] for row in splits[name]} for name in ("train", "validation"))
    assert train and validation and not train & validation
    assert len(splits["train"][0]["mp4"]) == 10
    rows = [row for split in splits.cast_column("mp4", datasets.Video(decode=False)).values() for row in split]
    assert_whole([(row["json"], row["txt"], row["mp4"]["bytes"]) for row in rows], results)


def test_the_card_counts_and_says_who_made_the_labels(packed):
    card = (packed / "out" / "README.md").read_text()
    assert "The labels are model-made" in card
    assert "| default | 0123456789abcdef | tiny | none | 9 | 0.0008 |" in card
    assert "| robot | 3 | 0.0003 |" in card
    assert r"| \<b\>a\|b\</b\> | 3 |" in card


def test_datasets_loads_a_video_folder(tmp_path, results, datasets):
    pack(tmp_path, results, "--format", "videofolder", "--shard-size", 4, "--validation", 0.3)
    splits = datasets.load_dataset("videofolder", data_dir=str(tmp_path / "out"))
    assert set(splits) == {"train", "validation"}
    assert len(splits["train"][0]["video"]) == 10
    rows = [row for split in splits.cast_column("video", datasets.Video(decode=False)).values() for row in split]
    assert_whole([(row, row["text"], Path(row["video"]["path"]).read_bytes()) for row in rows], results)


@pytest.mark.parametrize("form", ["webdataset", "videofolder"])
def test_from_a_store_to_a_store_and_into_both_libraries(tmp_path, results, s3, datasets, form, monkeypatch):
    monkeypatch.setattr(fsspec.get_filesystem_class("s3"), "cachable", False)
    stored = [changed(one, url=s3.put(f"pack-sources/{Path(one.url).name}", Path(one.url))) for one in results]
    store = s3.store(access_key_id="admin")
    flags = ["--format", form, "--shard-size", 6, "--set", f"sources.stores.s3={json.dumps(store)}"]
    assert pack(tmp_path, stored, *flags, out=f"s3://clips/{form}").exit_code == 0
    assert "9 of them earlier" in pack(tmp_path, stored, *flags, out=f"s3://clips/{form}").stdout
    # Not `storage_options`, which `datasets` does not pass on when it opens a video.
    for name, value in {"ENDPOINT_URL": s3.endpoint, "ACCESS_KEY_ID": KEY_ID, "SECRET_ACCESS_KEY": SECRET}.items():
        monkeypatch.setenv(f"AWS_{name}", value)
    if form == "webdataset":
        assert_whole(by_webdataset([s3.presign(f"{form}/train/train-{number:06}.tar") for number in (0, 1)]), stored)
        # Offline, `datasets` downloads nothing. Nor can it stream a tar file: it passes s3fs a wrong `block_size`.
        fsspec.filesystem("s3").get(f"clips/{form}", str(tmp_path / "copy"), recursive=True)
        rows = datasets.load_dataset(str(tmp_path / "copy"))["train"].cast_column("mp4", datasets.Video(decode=False))
        assert_whole([(row["json"], row["txt"], row["mp4"]["bytes"]) for row in rows], stored)
    else:
        rows = datasets.load_dataset(form, data_files=f"s3://clips/{form}/train/**", split="train", streaming=True)
        assert sorted((row["job_id"], len(row["video"])) for row in rows) == sorted((name, 10) for name in IDS)


def test_parts_in_any_order_give_the_same_files_and_the_last_writes_the_index(tmp_path, results, packed):
    for number in (2, 0, 1):
        assert not (tmp_path / "out" / "index.parquet").exists()
        pack(tmp_path, results[::-1], "--shard-size", 2, "--validation", 0.3, "--part", f"{number}/3")
    assert contents(tmp_path / "out") == contents(packed / "out")


def test_it_resumes_after_a_kill_with_the_same_shards(tmp_path, results, web):
    held, release = Path(results[0].url).name, threading.Event()

    def serve(path):
        def respond(request):
            assert path.name != held or release.wait(300)
            request.send_file(path.read_bytes())

        return web.route(f"/{path.name}", respond)

    served = [changed(one, url=serve(Path(one.url))) for one in results]
    command = ["pack", write_labels(tmp_path, served), "--out", tmp_path / "out", "--shard-size", "3", *ONE_DECODER]
    with subprocess.Popen([sys.executable, "-m", "clipmill", *command]) as process:
        while process.poll() is None and len([*tmp_path.glob("out/.pack/train*")]) < 2:
            time.sleep(0.05)
        process.kill()
    release.set()
    [unfinished] = {f"train-{n:06}.tar" for n in range(3)} - {path.name for path in tmp_path.glob("out/train/*")}
    (tmp_path / "out" / "train" / f".{unfinished}.0123abcd.partial").write_bytes(b"half")
    web.requests.clear()
    assert "9 packed, 6 of them earlier" in clipmill(None, *command).stdout
    assert [path for path, _ in web.requests] == [f"/{held}"]  # and only once for its three clips
    pack(tmp_path, served, "--shard-size", 3, out=tmp_path / "unbroken")
    assert contents(tmp_path / "out") == contents(tmp_path / "unbroken")


@pytest.mark.parametrize(("form", "pattern"), [("webdataset", "*.tar"), ("videofolder", "*.mp4")])
def test_a_shard_whose_file_was_deleted_is_cut_again(tmp_path, results, form, pattern):
    flags = ["--format", form, "--shard-size", 2]
    pack(tmp_path, results[:4], *flags)
    whole = contents(tmp_path / "out")
    next((tmp_path / "out").rglob(pattern)).unlink()
    assert "4 packed, 2 of them earlier" in pack(tmp_path, results[:4], *flags).stdout
    assert contents(tmp_path / "out") == whole


def test_sources_that_are_gone_or_changed_are_listed_and_taken_up_when_they_return(tmp_path, results):
    moved = [changed(one, url=str(tmp_path / Path(one.url).name)) for one in results]
    shutil.copy(results[0].url, moved[0].url)
    shutil.copy(results[0].url, moved[3].url)
    run = pack(tmp_path, moved)
    assert (run.exit_code, len(index(tmp_path))) == (0, 3)
    codes = {row["job_id"]: row["code"] for row in lines(tmp_path, "failed.jsonl")}
    assert codes == dict.fromkeys(IDS[3:6], "source_changed") | dict.fromkeys(IDS[6:], "source_not_found")

    before = contents(tmp_path / "out")
    Path(moved[0].url).unlink()
    shutil.copy(results[3].url, moved[3].url)
    assert "stays as it is" in pack(tmp_path, moved).stderr
    assert contents(tmp_path / "out") == before

    shutil.copytree(Path(results[0].url).parent, tmp_path, dirs_exist_ok=True)
    pack(tmp_path, moved)
    assert lines(tmp_path, "failed.jsonl") == []
    assert_whole(by_webdataset(str(tmp_path / "out/train/train-000000.tar")), moved)


def test_results_from_kafka_keep_to_a_workers_rules(tmp_path, results, web):
    record = {"source": {"topic": "jobs", "partition": 0, "offset": 0}}
    served = web.file("/a.mp4", Path(results[1].url).read_bytes())
    from_kafka = [changed(results[0], record), changed(results[1], record, url=served)]
    assert pack(tmp_path, from_kafka).exit_code == 1
    assert [row["code"] for row in lines(tmp_path, "failed.jsonl")] == ["source_forbidden"] * 2
    assert not web.requests
    pack(tmp_path, from_kafka, "--set", f'sources.local_roots=["{Path(results[0].url).parent}"]')
    assert [row["job_id"] for row in index(tmp_path)] == IDS[:1]


def test_it_takes_the_latest_result_and_exports_filters(tmp_path, results):
    again = [changed(results[0], caption="Newer."), changed(results[1], tag=TAGS[1])]
    pack(tmp_path, [*results, *again], "--category", "robot", "--size", 32, "--fps", "15")
    rows = [(row["job_id"], row["text"], row["height"], row["frames"]) for row in index(tmp_path)]
    assert rows == [(IDS[0], "Newer.", 32, 5), (IDS[2], results[2].caption, 32, 5)]


@pytest.mark.parametrize("form", ["jsonl", "parquet"])
def test_a_second_pass_changes_neither_the_text_nor_the_category_nor_what_is_unsafe(tmp_path, results, form):
    def second(result, **answers):
        details = result.details.model_dump() | {"labelled_at": "2026-02-01T00:00:00+00:00"}
        return Result(**result.model_dump(exclude={*result.answers}) | answers | {"details": details})

    first = [changed(one, {"labelled_at": "2026-01-01T00:00:00+00:00"}) for one in results[:3]]
    first[1] = changed(first[1], tag={"primary_category": "unsafe", "sub_tags": {}})
    first[2] = changed(first[2], caption=None, tag=None, summary="Its own.", scene=TAGS[1])
    later = [
        second(one, **more) for more in ({"mood": "Calm."}, {"light": {"primary_category": "dim"}}) for one in first
    ]
    clipmill(None, "export", tmp_path / f"all.{form}", "--from", write_labels(tmp_path, [*first, *later]))
    clipmill(None, "pack", tmp_path / f"all.{form}", "--out", tmp_path / "out", "--without-category", "unsafe")
    rows = [(row["job_id"], row["text"], row["category"]) for row in index(tmp_path)]
    assert rows == [(IDS[0], results[0].caption, "robot"), (IDS[2], "Its own.", "physics")]


def test_a_near_duplicate_is_dropped_in_favour_of_the_larger_clip(tmp_path, results):
    ffmpeg("-i", results[0].url, "-s", "128x128", "-crf", 28, tmp_path / "larger.mp4")
    older = changed(results[1], {"video": None, "measurements": None}, job_id="older")
    run = pack(tmp_path, [*results, older, labelled(tmp_path / "larger.mp4", 2, 11)], "--drop-duplicates")
    assert [(row["job_id"], row["kept"]) for row in lines(tmp_path, "duplicates.jsonl")] == [(IDS[0], "larger-2")]
    assert {row["job_id"] for row in index(tmp_path)} == {*IDS[1:], "older", "larger-2"}
    assert "have no hash: 1" in run.stderr


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--shard-size", 3, "--validation", 0.3], "was begun with shard-size 2"),
        (["--shard-size", 2, "--validation", 0.3, "--without-category", "robot"], "other labels or filters"),
        (["--text", "captoin"], "no result has a text under 'captoin'"),
        (["--split-by", "n"], "has no 'n' in its metadata"),
        (["--validation", 0.5, "--category", "robot"], "needs two source videos"),
        (["--min-confidence", 0.5], "leaves nothing to pack"),
    ],
)
def test_what_cannot_work_is_refused_before_anything_is_written(packed, results, flags, message):
    before = contents(packed / "out")
    with pytest.raises(ConfigError, match=message):
        pack(packed, results, *flags)
    assert contents(packed / "out") == before


@pytest.mark.parametrize("flags", ["--part 2/2", "--part 1", "--validation 5", "--fps 0", "--fps 1/0", "--preset x"])
def test_a_wrong_flag_is_named(tmp_path, results, flags):
    run = pack(tmp_path, results, *flags.split())
    assert run.exit_code == 2
    assert flags.split()[0] in run.stderr


@pytest.mark.parametrize("name", ["README.md", "train/train-000009.tar", "validation/mine.mp4"])
def test_other_files_are_neither_overwritten_nor_mixed_into_the_set(tmp_path, results, name):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("Mine.")
    with pytest.raises(ConfigError, match=f"{name} that `pack` did not write"):
        pack(tmp_path, results, out=tmp_path)


def test_a_set_of_version_1_opens_and_is_taken_up_as_it_is(tmp_path, datasets, monkeypatch):
    monkeypatch.chdir(shutil.copytree(SAMPLE, tmp_path / "sample"))
    stored = contents(Path("set/train"))
    for name in ("README.md", "index.parquet"):
        Path("set", name).unlink()
    assert "1 packed, 1 of them earlier" in clipmill(None, "pack", "labels.jsonl", "--out", "set").stdout
    assert contents(Path("set/train")) == stored
    [(row, text, video)] = by_webdataset(str(SAMPLE / "set/train/train-000000.tar"))
    assert (row["schema_version"], text, Played(video).numbers) == (1, "Two frames.", [1, 2])
    for folder in (SAMPLE, tmp_path / "sample"):
        [indexed] = pq.read_table(folder / "set/index.parquet").to_pylist()
        assert indexed == row | {"split": "train", "shard": "train/train-000000.tar"}
        assert datasets.load_dataset(str(folder / "set"), split="train")["txt"] == [text]
