"""Clips a second through vLLM, for clipmill and the designs it is compared with: `python -m benchmarks.throughput`.

A run is named DESIGN:RECIPE:CLIPS, and may add settings of its own: `clipmill:default:pre-cut:decode.processes=8`.
All runs take turns on one engine, so engine settings go in `--set`, as in `--set engine.args.kv_cache_dtype=fp8`.
To get a run's share of the ceiling, list the `ceiling` run first.

DESIGN
  ceiling                 The engine alone, on requests that are already decoded and preprocessed.
  clipmill                The worker's pipeline, without Kafka.
  vllm-loader, vllm-pyav  vLLM loads whole files in 8 threads, with OpenCV or PyAV, and resizes them in 4.
  batch-script            20 processes decode batches of 32 clips, each from its file's first frame. The engine runs
                          one batch while the next loads.

CLIPS are generated H.264 on a local disk: 30 frames a second, 6 Mb/s at 1080p, a keyframe every 250 frames.
  pre-cut                 Clips of 10 s, each nearly a whole file.
  ranges, long, lengths   Clips of 10 s, of 20 s, or of 5 to 30 s, spread over a file of two minutes.
  mixed                   Ten sizes and codecs.
  CLIPS+store             The same files over HTTP, with 60 ms of latency, at 80 MB/s.

Every design sends the same prompts and the same number and size of frames, and constrains tags to their JSON schema.
No two clips share a cache key, so only a clip's later tasks can use the prefix cache. Random weights never end an
answer, so a caption is cut at 120 to 280 tokens and a tag at 50. vLLM's loaders and the batch script never fill the
engine's batch, so they get less warm-up. They are favoured by preprocessing once a clip instead of once a task.

The rate is a straight-line fit to the count of finished clips. Peak host memory is an upper bound: the runs share one
process, and shared pages count more than once. `--shape rank` has a quarter of the 235B's attention heads and of each
expert. It cannot show the all-reduces, the copying of pixels to four processes, or an uneven load on the experts.
"""

import argparse
import asyncio
import gc
import json
import os
import sys
import tempfile
import traceback
from dataclasses import dataclass
from pathlib import Path

from benchmarks.throughput import counts, kernels, stand_in
from benchmarks.throughput.designs import DESIGNS, Trial
from benchmarks.throughput.footage import CORPORA, Footage, store_of
from benchmarks.throughput.meter import Meter
from benchmarks.throughput.rig import Rig
from clipmill.cli.options import configure
from clipmill.engines import create_engine
from clipmill.pipeline.gpus import share_gpus
from clipmill.recipes import load_recipe

RECIPES = ("economy", "default")
EVERY_RUN = [
    *(f"ceiling:{recipe}:pre-cut" for recipe in RECIPES),
    *(f"clipmill:{recipe}:{clips}" for recipe in RECIPES for clips in ("pre-cut", "ranges")),
    *(f"{loader}:{recipe}:pre-cut" for loader in ("vllm-loader", "vllm-pyav") for recipe in RECIPES),
    *(f"batch-script:economy:{clips}" for clips in ("pre-cut", "ranges")),  # its frame rate is fixed
]
HEADER = (
    "| Run | Clips a second | Share of the ceiling | GPU busy | Clips in the engine | Pre-emptions "
    "| Tokens above the ideal | Encodings a clip | CPU-seconds a clip | Peak GiB: host, GPU |\n" + "| --- " * 10 + "|"
)


def parse_arguments():
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.throughput",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("runs", nargs="*", default=EVERY_RUN, metavar="DESIGN:RECIPE:CLIPS[:KEY=VALUE...]",
        help=f"designs: {', '.join(DESIGNS)}; clips: {', '.join(CORPORA)}, each also with +store; "
        "then settings for this run alone")  # fmt: skip
    add("--model", help="a real model; by default, --shape with random weights")
    add("--shape", choices=stand_in.SHAPES, default="8b",
        help="Qwen3-VL-8B's, one of the 235B's four ranks, or Qwen3.5-35B-A3B's")  # fmt: skip
    add("--in-flight", type=float, nargs="+", default=[1, 0.75, 0.5], metavar="SHARE",
        help="a ceiling is the best run with these shares of the clips that fit (default: %(default)s)")  # fmt: skip
    add("--random-weights", action="store_true", help="the model never stops, so force the answers' lengths")
    add("--set", action="append", default=[], metavar="KEY=VALUE", help="a clipmill setting, for every run")
    add("--size", default="1920x1080", help="of the videos (default: %(default)s)")
    add("--warm-up", type=float, default=25, help="seconds left out of each run (default: %(default)s)")
    add("--seconds", type=float, default=35, help="the least that each run is measured for (default: %(default)s)")
    add("--kernels", type=float, default=0, metavar="SECONDS", help="record the GPU's kernels after each run")
    add("--folder", type=Path, help="keeps the generated inputs; by default a temporary one")
    add("--out", type=Path, help="a JSON Lines file that gets each run's figures and profile")
    arguments = parser.parse_args()
    for run in arguments.runs:
        parts = run.split(":")
        if len(parts) < 3 or parts[0] not in DESIGNS or corpus_of(run) not in CORPORA:
            parser.error(f"{run!r} is not a run; one is {EVERY_RUN[0]}")
        if parts[0].startswith("vllm-") and parts[2] != "pre-cut":
            parser.error("vLLM's loader takes only pre-cut clips")
    return arguments


def corpus_of(run):
    return run.split(":")[2].removesuffix("+store")


def settings_for(run, overrides):
    _, recipe, _, *own = run.split(":")
    return configure(None, [*overrides, f"recipe={recipe}", *own])


@dataclass(frozen=True)
class Bench:
    rig: Rig
    footage: Footage
    store: str
    overrides: list[str]

    async def measure(self, run, warm_up, seconds, share_in_flight=1, kernel_seconds=0):
        design, _, clips, *_ = run.split(":")
        # Filling the engine's batch takes long, and only these two fill it.
        warm_up = warm_up if design in ("ceiling", "clipmill") else warm_up / 4 if design.startswith("vllm-") else 0
        settings = settings_for(run, self.overrides)
        corpus = self.footage.corpus(corpus_of(run), self.store if clips.endswith("+store") else None)
        gc.collect()  # or an earlier run's frames would count in this one's memory
        meter = Meter(warm_up, seconds, counts.read)
        trial = Trial(self.rig, settings, load_recipe(settings.recipe), corpus, meter, share_in_flight)

        async def record():
            return {"kernels": await kernels.record(self.rig.resident.llm, kernel_seconds)}

        figures = await meter.measure(DESIGNS[design](trial), record if kernel_seconds else None)
        return {"run": run, "share_in_flight": share_in_flight, "kv_tokens": self.rig.resident.kv_tokens, **figures}


def row(figures, ceiling):
    rate, mean, engine = figures["clips_per_second"], figures["mean"], figures["engine"]
    cells = [
        figures["run"],
        f"{rate:.2f}",
        f"{rate / ceiling:.0%}" if ceiling else "",
        f"{mean['gpu_busy']:.0f}%" if "gpu_busy" in mean else "",
        f"{engine['clips_in_steps'] / max(engine['steps'], 1):.0f}",
        f"{engine['preemptions']}",
        f"{engine['repeated_tokens'] / max(engine['tokens'] - engine['repeated_tokens'], 1):.1%}",
        f"{engine['encoded_tokens'] / max(engine['first_encoded_tokens'], 1):.2f}",
        f"{figures['cpu_seconds_per_clip']:.2f}",
        f"{figures['peak']['host_gib']:.1f}, {figures['peak']['gpu_gib']:.1f}",
    ]
    return f"| {' | '.join(cells)} |"


async def run_all(bench, arguments):
    """Returns how many runs failed."""
    ceilings, failed = {}, 0
    # The first requests compile kernels.
    await bench.measure(EVERY_RUN[0], 0, 0.1, share_in_flight=0.02)
    print(f"The KV cache holds {bench.rig.resident.kv_tokens:,} tokens.\n\n{HEADER}", flush=True)
    for run in arguments.runs:
        design, recipe, *_ = run.split(":")
        try:
            shares = arguments.in_flight if design == "ceiling" else [1]
            lengths = arguments.warm_up, arguments.seconds
            tries = [await bench.measure(run, *lengths, share, arguments.kernels) for share in shares]
        except Exception:
            traceback.print_exc()
            print(f"| {run} | failed |", flush=True)
            failed += 1
            continue
        best = max(tries, key=lambda figures: figures["clips_per_second"])
        if design == "ceiling":
            ceilings[recipe, corpus_of(run)] = best["clips_per_second"]
        print(row(best, ceilings.get((recipe, corpus_of(run)))), flush=True)
        if arguments.kernels:
            print(f"| The GPU's time: {kernels.describe(best['kernels'])} |", flush=True)
        if arguments.out:
            with arguments.out.open("a") as out:
                out.writelines(json.dumps(figures) + "\n" for figures in tries)
    return failed


async def main(arguments, folder):
    overrides = [
        "engine.tensor_parallel_size=1",
        "pipeline.canary=false",
        f"engine.args.scheduler_cls={counts.SCHEDULER}",
        f"engine.args.worker_extension_cls={kernels.RECORDER}",
    ]
    if arguments.model is None:
        stand_in.write_model(folder / arguments.shape, arguments.shape)
        overrides.append("engine.args.load_format=dummy")
        # Random weights would send every token to the same experts.
        os.environ["VLLM_MOE_ROUTING_SIMULATION_STRATEGY"] = "uniform_random"
    overrides += [f"engine.model={arguments.model or folder / arguments.shape}", *arguments.set]
    # The one engine leaves room for the run that decodes most on the GPU.
    shares = [share_gpus(settings_for(run, overrides)) for run in arguments.runs]
    engine = create_engine(max(shares, key=lambda settings: settings.decode.nvdec_processes or 0).engine)
    try:
        with counts.shared():
            inputs = (folder, *map(int, arguments.size.split("x")), set(map(corpus_of, arguments.runs)))
            model, footage = await asyncio.gather(engine.start(), asyncio.to_thread(Footage, *inputs))
            rig = Rig(engine, model, random_weights=arguments.random_weights or arguments.model is None)
            with store_of(folder) as store:
                return await run_all(Bench(rig, footage, store, overrides), arguments)
    finally:
        await engine.close()


if __name__ == "__main__":
    given = parse_arguments()
    with tempfile.TemporaryDirectory() as scratch:
        (given.folder or Path(scratch)).mkdir(parents=True, exist_ok=True)
        sys.exit(asyncio.run(main(given, given.folder or Path(scratch))))
