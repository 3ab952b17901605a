"""`clipmill pack` as a user runs it, and its output as the trainers' own libraries load it."""

import json
import os
import select
import shutil
import socket
import socketserver
import subprocess
import sys
import tarfile
import tempfile
import threading
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

import fsspec
import numpy as np
import pyarrow.parquet as pq
import pytest

from clipmill.errors import ClipmillError, ConfigError
from clipmill.schema.result import Result
from clipmill.video.cut import hash_of
from clipmill.video.image.perceptual_hash import NEAR_DUPLICATE_BITS, distance
from tests.support.campaigns import clipmill, write_jobs
from tests.support.decoding import ffmpeg
from tests.support.packing import Played, labelled
from tests.support.s3 import KEY_ID, SECRET
from tests.support.sets import (
    IDS,
    ONE_DECODER,
    TAGS,
    assert_whole,
    by_webdataset,
    changed,
    contents,
    index,
    lines,
    pack,
    write_labels,
)
from tests.support.videos import write_video

SAMPLE = Path(__file__).parents[1] / "samples" / "pack-v1"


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


def test_it_waits_for_a_store_that_is_down_as_a_worker_does(tmp_path, results, s3):
    stored = [changed(one, url=s3.put(f"pack-sources/{Path(one.url).name}", Path(one.url))) for one in results]
    hung_up = []

    class Relay(socketserver.BaseRequestHandler):
        """Hangs up for ten times as long as `label` would wait."""

        def handle(self):
            if not hung_up or time.monotonic() < hung_up[0] + 3:
                return hung_up.append(time.monotonic())
            with socket.create_connection(("127.0.0.1", s3.port)) as store, suppress(OSError):
                other = {store: self.request, self.request: store}
                while data := (ready := select.select([*other], [], [])[0][0]).recv(1 << 16):
                    other[ready].sendall(data)
            return None

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Relay) as relay:
        relay.daemon_threads = True
        threading.Thread(target=relay.serve_forever, daemon=True).start()
        store = json.dumps(s3.store(endpoint=f"http://127.0.0.1:{relay.server_address[1]}"))
        run = pack(tmp_path, stored, "--set", f"sources.stores.s3={store}", "--set", "pipeline.backoff_seconds=0.01")
        relay.shutdown()
    assert hung_up
    assert (run.exit_code, len(index(tmp_path))) == (0, 9)


def test_a_folder_has_what_trainers_read(tmp_path, results, datasets, reads):
    labels = [changed(one, caption="一个 {tag} 机器人\u2028.", metadata={"camera": ["pan", 2]}) for one in results[:6]]
    shape = ["--frames", "5,9,33", "--size", 60, "--multiple-of", 16, "--validation", 0.5]
    pack(tmp_path, labels, "--format", "folder", *shape, "--text", "{caption} {{{ metadata.camera }}}")
    for split in ("train", "validation"):
        listed, folder = lines(tmp_path, f"{split}/metadata.jsonl"), tmp_path / "out" / split
        names = {"metadata.jsonl", *(row["key"] + suffix for row in listed for suffix in (".mp4", ".txt"))}
        assert (len(listed), {path.name for path in folder.iterdir()}) == (3, names)
        for row in listed:
            text = (folder / row["video"]).with_suffix(".txt").read_text()
            assert row["prompt"] == text == "一个 {tag} 机器人\u2028. {pan, 2}"
            assert Played((folder / row["video"]).read_bytes()).pixels.shape == (9, 48, 48, 3)
    assert "| 9 | 48 | 48 | 6 |" in (tmp_path / "out" / "README.md").read_text()
    shapes = pq.read_metadata(tmp_path / "out" / "index.parquet").metadata[b"clipmill.shapes"]
    assert json.loads(shapes) == [{"frames": 9, "width": 48, "height": 48, "clips": 6}]
    loaded = datasets.load_dataset("videofolder", data_dir=str(tmp_path / "out"), split="train")
    assert [len(row["video"]) for row in loaded] == [9] * 3


def test_a_clip_that_would_lose_over_a_fifth_is_listed_and_not_tried_again(tmp_path, results, reads):
    labels = [results[0], labelled(Path(results[0].url), 0, 10), labelled(Path(results[0].url), 1, 7)]
    for _ in range(2):
        assert pack(tmp_path, labels, "--frames", "8,12").exit_code == 1
    assert [(row["job_id"], row["frames"]) for row in index(tmp_path)] == [(IDS[0], 8)]
    assert [row["code"] for row in lines(tmp_path, "failed.jsonl")] == ["wrong_shape"] * 2
    assert len(reads) == 3


def test_parts_in_any_order_give_the_same_files_and_the_last_writes_the_index(tmp_path, results, packed, reads):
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


@pytest.mark.parametrize("form", ["webdataset", "videofolder", "folder"])
def test_a_shard_whose_file_was_deleted_or_cut_off_is_mended(tmp_path, results, form, reads):
    flags = ["--format", form, "--shard-size", 2]
    pack(tmp_path, results[:4], *flags)
    whole = contents(tmp_path / "out")
    files = sorted(name for name in whole if name.startswith("train/") and not name.endswith(".jsonl"))
    for name, size in ((files[0], None), (files[0], 700), (files[-1], len(whole[files[-1]]) - 1)):
        os.truncate(tmp_path / "out" / name, size) if size else (tmp_path / "out" / name).unlink()
        assert "4 packed, 2 of them earlier" in pack(tmp_path, results[:4], *flags).stdout
        assert contents(tmp_path / "out") == whole


def test_a_full_tmpdir_is_named_and_the_same_command_then_works(tmp_path, results, reads, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(tempfile, "TemporaryFile", partial(open, "/dev/full", "r+b"))
        with pytest.raises(ClipmillError, match=r"No space left on device.*point TMPDIR at a disk with more room"):
            pack(tmp_path, results[:1])
    assert pack(tmp_path, results[:1]).exit_code == 0


def test_sources_that_are_gone_or_changed_are_listed_and_taken_up_when_they_return(tmp_path, results, reads):
    moved = [changed(one, url=str(tmp_path / Path(one.url).name)) for one in results]
    shutil.copy(results[0].url, moved[0].url)
    shutil.copy(results[0].url, moved[3].url)
    run = pack(tmp_path, moved)
    assert (run.exit_code, len(index(tmp_path))) == (1, 3)
    assert pack(tmp_path, moved, "--partial").exit_code == 0
    codes = {row["job_id"]: row["code"] for row in lines(tmp_path, "failed.jsonl")}
    assert codes == dict.fromkeys(IDS[3:6], "source_changed") | dict.fromkeys(IDS[6:], "source_not_found")

    Path(moved[0].url).unlink()
    shutil.copy(results[3].url, moved[3].url)
    pack(tmp_path, moved)
    assert {row["job_id"] for row in index(tmp_path)} == {*IDS[:6]}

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


def test_it_takes_the_latest_result_and_exports_filters(tmp_path, results, reads):
    again = [changed(results[0], caption="Newer."), changed(results[1], tag=TAGS[1])]
    pack(tmp_path, [*results, *again], "--category", "robot", "--size", 32, "--fps", "15")
    rows = [(row["job_id"], row["text"], row["height"], row["frames"]) for row in index(tmp_path)]
    assert rows == [(IDS[0], "Newer.", 32, 5), (IDS[2], results[2].caption, 32, 5)]


@pytest.mark.parametrize("form", ["jsonl", "parquet"])
def test_a_second_pass_changes_neither_the_text_nor_the_category_nor_what_is_unsafe(tmp_path, results, form, reads):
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


def takes(folder, count):
    """Of one fixed camera: a small thing moves in another place each time."""
    scene = np.random.default_rng(0).integers(40, 200, (8, 8, 1)).repeat(16, 0).repeat(16, 1).repeat(3, 2)

    def paint(take, number, *_):
        rgb = scene.astype(np.uint8)
        rgb[8 + 10 * take :][:6, 40 + number // 4 :][:, :6] = 255
        return rgb

    paths = [
        write_video(folder / f"take{n}.mp4", 12, width=128, height=128, paint=partial(paint, n)) for n in range(count)
    ]
    return [labelled(path, job_id=path.stem) for path in paths]


def test_takes_from_one_fixed_camera_all_stay_and_a_copy_of_one_goes(tmp_path, reads):
    made = takes(tmp_path, 11)
    ffmpeg("-i", made[9].url, "-s", "96x96", "-crf", 26, tmp_path / "copy.mp4")
    made.append(labelled(tmp_path / "copy.mp4", job_id="copy"))
    assert max(distance(hash_of(made[0]), hash_of(one)) for one in made) <= NEAR_DUPLICATE_BITS
    pack(tmp_path, made, "--drop-duplicates")
    assert [(row["job_id"], row["kept"]) for row in lines(tmp_path, "duplicates.jsonl")] == [("copy", "take9")]
    assert len(index(tmp_path)) == 11
    reads.clear()
    pack(tmp_path, [changed(one, caption="Redone.") for one in made], "--drop-duplicates", "--update")
    assert (reads, [row["text"] for row in index(tmp_path)]) == ([], ["Redone."] * 11)


@pytest.mark.parametrize("fault", ["source_not_found", "source_changed"])
def test_a_copy_stays_for_as_long_as_the_better_clip_cannot_be_cut(tmp_path, results, reads, fault):
    ffmpeg("-i", results[0].url, "-s", "128x128", larger := tmp_path / "larger.mp4")
    both, content = [results[0], labelled(larger, 2, 11)], larger.read_bytes()
    larger.unlink()
    if fault == "source_changed":  # the same pictures, at other times
        ffmpeg("-r", 25, "-i", results[0].url, "-s", "128x128", larger)
    assert pack(tmp_path, both, "--drop-duplicates", "--shard-size", 1).exit_code == 1
    assert [row["job_id"] for row in index(tmp_path)] == IDS[:1]
    assert [row["code"] for row in lines(tmp_path, "failed.jsonl")] == [fault]
    larger.write_bytes(content)
    assert pack(tmp_path, both, "--drop-duplicates", "--shard-size", 1).exit_code == 0
    assert [row["job_id"] for row in index(tmp_path)] == ["larger-2"]
    assert len([*tmp_path.glob("out/train/*")]) == 1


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
        (["--text", "{caption} {metadata.n}"], "the job '../../etc/passwd' has no metadata.n. Clips without it: 3"),
        (["--text", "{tag.primary_catgory}"], "has no tag.primary_catgory.*tag.primary_category"),
        (["--text", "url"], "no result has a text under 'url'.* or write {url}"),
        (["--text", "{caption"], "write paths as in"),
        (["--text", "{caption!r}"], "only a path may stand in braces"),
        (["--shard-size", 2, "--validation", 0.3, "--size", 32, "--update"], "was begun with size null"),
        (["--shard-size", 2, "--validation", 0.3, "--category", "robot", "--update"], "remove 6 of the 9 .* --force"),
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


@pytest.mark.parametrize(
    "flags",
    ["--part 2/2", "--part 1", "--validation 5", "--fps 0", "--fps 1/0", "--preset x", "--frames 49;81", "--frames 0"],
)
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


def test_references_leave_wrong_texts_out_and_put_an_estimate_into_the_card(tmp_path, results, reads):
    references = tmp_path / "references.jsonl"
    references.write_text('{"job_id": "of another set", "must_mention": "unicorn"}')
    with pytest.raises(ConfigError, match="no answer of the set has a reference"):
        pack(tmp_path, results[:2], "--references", references)
    assert reads == []
    facts = zip(IDS, ("must_mention", "must_not_mention"), strict=False)
    references.write_text("".join(json.dumps({"job_id": job_id, kind: "unicorn"}) + "\n" for job_id, kind in facts))
    assert "marks their text wrong: 1" in pack(tmp_path, results[:2], "--references", references).stdout
    assert [row["job_id"] for row in index(tmp_path)] == [IDS[1]]
    assert "| caption | 0.0% | all reviewed | 1 of 1 |" in (tmp_path / "out" / "README.md").read_text()


def test_an_update_removes_a_text_that_is_marked_wrong_until_it_is_redone(tmp_path, results):
    first, second = results[:2]
    marks = [
        {"job_id": first.job_id, "task": "caption", "wrong_answers": [first.caption], "picked_as_example": True},
        {"job_id": second.job_id, "task": "tag", "category": "not its own", "picked_as_example": True},
    ]
    flags = "--update", "--references", write_jobs(tmp_path / "references.jsonl", marks)
    pack(tmp_path, [first, second])
    assert "1 to remove" in pack(tmp_path, [first, second], *flags).stdout
    assert [row["job_id"] for row in index(tmp_path)] == [second.job_id]
    with pytest.raises(ConfigError, match="marks the text of every clip wrong"):
        pack(tmp_path, [first], *flags)
    assert "1 to add" in pack(tmp_path, [changed(first, caption="Redone."), second], *flags).stdout


def test_after_a_second_pass_a_clip_names_the_maker_of_its_text_and_the_card_names_all(tmp_path, results):
    later = {"recipe": {"name": "light", "hash": "bb"}, "model": {"name": "big"}, "labelled_at": "2030-01-01T00:00:00Z"}
    second = Result(**changed(results[0], later).model_dump(exclude={"caption", "tag"}), light="Dim.")
    for flags, made in [((), ["default", "tiny"]), (("--update", "--text", "{url}: {light}"), ["light", "big"])]:
        pack(tmp_path, [results[0], second], "--format", "folder", *flags)
        for [row] in (lines(tmp_path, "train/metadata.jsonl"), index(tmp_path)):
            assert [row["recipe"], row["model"]] == made
        card = (tmp_path / "out" / "README.md").read_text()
        assert "| default | 0123456789abcdef | tiny | none | 1 |" in card and "| light | bb | big | none | 1 |" in card
