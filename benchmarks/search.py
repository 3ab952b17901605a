"""What `--like` and `--distinct` cost, and what they find: `python -m benchmarks.search 100000 1000000`.

The vectors are made to lie as an image model's do: in one cone, in topics of very unequal size, and as several shots
of one video. One clip in fifty is a planted copy of another, just over the threshold, and one in a hundred is the very
same black screen. The text's vector comes from a local server, so loading a model is not counted.
"""

import argparse
import json
import tempfile
from contextlib import closing
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.labels import measure
from tests.support.chat_server import ChatServer, Reply
from tests.support.vectors import unit

WIDTH, THRESHOLD, NEAREST = 768, 0.95, 5000
_BLOCK, _COPIES, _BLACK, _SHOTS, _TOPICS = 10_000, 200, 100, 5, 2000
# The shares of a vector's square that it has in common with all, with its topic and with its video, and its own.
_SHARES = np.sqrt([0.55, 0.17, 0.16, 0.12]).astype(np.float32)


class Footage:
    def __init__(self):
        self._dice = np.random.default_rng(0)
        self._scales = np.arange(1, WIDTH + 1, dtype=np.float32) ** -0.35
        self._rotation = np.linalg.qr(self._dice.normal(size=(WIDTH, WIDTH)))[0].astype(np.float32)
        self._centre, self._black, self._topics = self._random(1), self._random(1), self._random(_TOPICS)
        self.query = (self._topics[:1] @ self._rotation)[0]

    def _random(self, count):
        return unit(self._dice.standard_normal((count, WIDTH), np.float32) * self._scales)

    def block(self):
        """The last _COPIES are copies of the first, and the _BLACK before them are all alike."""
        sizes = 1 / np.arange(1, _TOPICS + 1)
        topics = self._topics[self._dice.choice(_TOPICS, _BLOCK // _SHOTS, p=sizes / sizes.sum())]
        videos = _SHARES[0] * self._centre + _SHARES[1] * topics + _SHARES[2] * self._random(len(topics))
        vectors = unit(np.tile(videos, (_SHOTS, 1)) + _SHARES[3] * self._random(_BLOCK))
        originals, aside = vectors[:_COPIES], self._random(_COPIES)
        aside = unit(aside - originals * (aside * originals).sum(axis=1, keepdims=True))
        cosines = self._dice.uniform(THRESHOLD + 0.001, THRESHOLD + 0.02, (_COPIES, 1))
        vectors[-_COPIES:] = cosines * originals + np.sqrt(1 - cosines**2) * aside
        vectors[-_COPIES - _BLACK : -_COPIES] = self._black
        return (vectors @ self._rotation).round(4)


def write_labels(path, count):
    """An export with captions. Returns the text's vector, and each row's similarity."""
    footage, similarities, writer = Footage(), [], None
    same = {
        **{"schema_version": 1, "start_frame": 0, "end_frame": 299, "details.model.name": "m"},
        **{"details.frames.indices": [7, 22], "details.frames.seconds": [0.2, 0.7]},
        **{"details.frames.width": 960, "details.frames.height": 544, "details.embedded_by.embedding.name": "m"},
        **{"details.recipe.name": "embed", "details.recipe.hash": "0" * 16},
    }
    for start in range(0, count, _BLOCK):
        vectors, numbers = footage.block(), range(start, start + _BLOCK)
        similarities.append(unit(vectors) @ footage.query)
        table = pa.table(
            {"job_id": [*map(str, numbers)], "url": [f"s3://clips/batch-07/video-{n:09}.mp4" for n in numbers]}
            | {"caption": [f"Clip {n}. " + "A robot arm lifts a cup. " * 24 for n in numbers]}
            | {name: pa.repeat(value, _BLOCK) for name, value in same.items()}
            | {"embedding": pa.FixedSizeListArray.from_arrays(vectors.ravel(), WIDTH)}
        )
        (writer := writer or pq.ParquetWriter(path, table.schema)).write_table(table)
    writer.close()
    return footage.query, np.concatenate(similarities)


def like(source, out, query, similarities):
    with closing(ChatServer()) as server:
        server.answer = lambda _: Reply(body={"data": [{"embedding": query.tolist()}]})
        models = json.dumps({"embedding": {"kind": "openai", "base_url": server.address, "model": "m"}})
        options = ["--like", "a text", "--limit", NEAREST, "--set", f"models={models}"]
        cpu, memory, _ = measure("-m", "clipmill", "export", out, "--from", source, *options)
    found = similarities[[*map(int, pq.read_table(out, columns=["job_id"])["job_id"].to_pylist())]]
    right = np.isclose(found, np.sort(similarities)[::-1][:NEAREST], atol=2e-6, rtol=0).mean()
    return cpu, memory, f"{right:.1%} of the nearest {NEAREST:,}, in order"


def distinct(source, out, count):
    cpu, memory, _ = measure("-m", "clipmill", "export", out, "--from", source, "--distinct", THRESHOLD)
    kept = np.zeros(count, bool)
    kept[[*map(int, pq.read_table(out, columns=["job_id"])["job_id"].to_pylist())]] = True
    kept = kept.reshape(-1, _BLOCK)
    found = (kept[:, :_COPIES] != kept[:, -_COPIES:]).mean()
    others, black = (~kept[:, _COPIES : -_COPIES - _BLACK]).sum(), kept[:, -_COPIES - _BLACK : -_COPIES].sum()
    return cpu, memory, f"{found:.1%} of planted pairs; black screens kept: {black}; other clips left out: {others}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("counts", type=int, nargs="+", help=f"numbers of clips, in steps of {_BLOCK:,}")
    parser.add_argument("--flags", nargs="+", choices=["like", "distinct"], default=["like", "distinct"])
    options = parser.parse_args()
    print("| Flag | Clips | CPU seconds | Peak memory, MiB | Finds |\n| --- | --- | --- | --- | --- |")
    for count in options.counts:
        with tempfile.TemporaryDirectory() as folder:
            source, out = Path(folder, "labels.parquet"), Path(folder, "out.parquet")
            query, similarities = write_labels(source, count)
            for flag in options.flags:
                cpu, memory, finds = (
                    like(source, out, query, similarities) if flag == "like" else distinct(source, out, count)
                )
                print(f"| `--{flag}` | {count:,} | {cpu:.1f} | {memory:.0f} | {finds} |", flush=True)


if __name__ == "__main__":
    main()
