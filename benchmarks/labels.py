"""What reading labels costs, against DuckDB's own conversion of the same file: `python -m benchmarks.labels 1000000`.

The results are JSON Lines at the size of the default recipe's. One clip in ten has a second result that adds a task,
one in fifty is labelled again, and one in a hundred has no result. Each reader runs as a process of its own.
"""

import argparse
import hashlib
import os
import random
import subprocess
import sys
import tempfile
from pathlib import Path

import pyarrow.parquet as pq

_CLIPS_A_VIDEO = 20
_CONVERT = """
import duckdb, sys
database = duckdb.connect(config={"preserve_insertion_order": False, "memory_limit": "2GB"})
database.execute("SET enable_progress_bar = false")
# Without a look at every line, DuckDB refuses the task that a later pass adds.
database.execute("COPY (FROM read_json($1, sample_size = -1)) TO $2", sys.argv[1:])
"""
_PLAN = """
import sys
from clipmill.dataset.options import Options
from clipmill.dataset.plan import Plan
from clipmill.labels.reading import open_labels
from clipmill.labels.selection import Selection
from clipmill.settings import Settings
with open_labels(sys.argv[1], Settings(), Selection()) as labels:
    plan = Plan(labels, Options(validation=0.02))
    assert plan.description and next(plan.clips(range(len(plan.shards))))
    print(sum(shard.clips for shard in plan.shards), "clips")
"""


def write_files(manifest, results, count):
    """Returns how many clips have a result."""
    dice = random.Random(0)
    words = ["".join(dice.choices("etaoinshrdlucmfw", k=dice.randint(2, 8))) for _ in range(5000)]
    text = " ".join(dice.choices(words, k=2_000_000))
    seconds = ",".join(f"{0.233 + step / 2:.3f}" for step in range(20))
    indices = [",".join(map(str, range(place * 300 + 7, place * 300 + 300, 15))) for place in range(_CLIPS_A_VIDEO)]

    def clip(number):
        start = number % _CLIPS_A_VIDEO * 300
        return f"s3://clips/batch-07/video-{number // _CLIPS_A_VIDEO:09}.mp4", start, start + 299

    def result(number, recipe, day):
        url, start, end = clip(number)
        job_id = hashlib.sha256(f'["{url}",{start},{end},null,null,null]'.encode()).hexdigest()[:32]
        at, share = dice.randrange(len(text) - 1000), dice.randrange(1, 10_000) / 10_000
        answers, confidence = f'"mood":"{text[at : at + 40]}"', ""
        if recipe == "default":
            category = ("robot", "human", "ego", "physics")[at % 4]
            tag = f'{{"primary_category":"{category}","sub_tags":{{"scenes":"{text[at : at + 20]}"}}}}'
            answers, confidence = f'"caption":"{text[at : at + 600]}","tag":{tag}', f'"tag":{share}'
        return (
            f'{{"schema_version":1,"job_id":"{job_id}","url":"{url}","start_frame":{start},"end_frame":{end},'
            f'"metadata":{{"shard":"{number % 997:03}"}},{answers},"details":{{"frames":{{"indices":'
            f'[{indices[number % _CLIPS_A_VIDEO]}],"seconds":[{seconds}],"width":960,"height":544}},"flags":[],'
            f'"confidence":{{{confidence}}},"usage":{{"requests":2,"prompt_tokens":10900,"cached_tokens":5200,'
            f'"completion_tokens":{at % 300}}},"timings":{{"queue":{share},"fetch":0.{at % 997},"decode":0.{at % 991},'
            f'"render":0.02,"engine":1.{at % 983},"total":3.{at % 977}}},"model":{{"name":'
            f'"Qwen/Qwen3-VL-235B-A22B-Instruct-FP8","revision":"{"0" * 40}"}},"recipe":{{"name":"{recipe}","hash":'
            f'"{len(recipe):016}"}},"source":{{"topic":"clipmill.jobs","partition":{at % 32},"offset":{number}}},'
            f'"windows":[],"video":{{"width":1920,"height":1080,"fps":30.0,"codec":"h264","start_seconds":'
            f'{start / 30},"end_seconds":{start / 30 + 10}}},"measurements":{{"black_share":0.0,"still_share":0.0,'
            f'"border_share":0.0,"motion":{share},"sharpness":0.{at % 9973},"brightness":0.{at % 9967},"hash":'
            f'"{dice.getrandbits(256):064x}"}},"labelled_at":"2026-03-0{day}T10:00:00.{at % 1000:03}+00:00"}}}}\n'
        )

    with manifest.open("w") as file:
        file.write("url,start_frame,end_frame,shard\n")
        file.writelines("{},{},{},{:03}\n".format(*clip(number), number % 997) for number in range(count))
    with results.open("w") as file:
        file.writelines(result(number, "default", 1) for number in range(count) if number % 100)
        file.writelines(result(number, "default", 2) for number in range(2, count, 50))
        file.writelines(result(number, "mood", 3) for number in range(1, count, 10))
    return count - len(range(0, count, 100))


def measure(*arguments):
    """The CPU seconds, the peak memory in MiB, and the output."""
    with subprocess.Popen([sys.executable, *map(str, arguments)], stdout=subprocess.PIPE, text=True) as process:
        output = process.stdout.read()
        _, _, usage = os.wait4(process.pid, 0)
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024, output


def run(count, folder, chosen):
    manifest, results, out = folder / "clips.csv", folder / "results.jsonl", folder / "labels.parquet"
    clips = write_files(manifest, results, count)
    readers = {
        "duckdb": (["-c", _CONVERT, results, out], ""),
        "export": (["-m", "clipmill", "export", out, "--from", results], f"{clips:,} rows"),
        "reconcile": (["-m", "clipmill", "reconcile", manifest, "--from", results], f"{clips:,} labelled"),
        "report": (["-m", "clipmill", "report", results, "--no-thumbnails", "--out", folder / "r.html"], f"{clips:,}"),
        "plan": (["-c", _PLAN, results], f"{clips} clips"),
    }
    baseline = None
    for name in ("duckdb", *chosen):
        arguments, expected = readers[name]
        cpu, memory, output = measure(*arguments)
        assert expected in output, output
        assert pq.read_metadata(out).num_rows >= clips
        baseline = baseline or cpu
        print(f"| {name} | {count:,} | {cpu:.1f} | {cpu / baseline:.2f} | {memory:.0f} |", flush=True)


def main():
    readers = ["export", "reconcile", "report", "plan"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("counts", type=int, nargs="+", help="numbers of clips")
    parser.add_argument("--readers", nargs="+", choices=readers, default=readers)
    options = parser.parse_args()
    print("| Reader | Clips | CPU seconds | Times DuckDB's | Peak memory, MiB |\n| --- | --- | --- | --- | --- |")
    for count in options.counts:
        with tempfile.TemporaryDirectory() as folder:
            run(count, Path(folder), options.readers)


if __name__ == "__main__":
    main()
