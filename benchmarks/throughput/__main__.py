"""Clips a second through vLLM, for clipmill and the designs it is compared with: `python -m benchmarks.throughput`."""

import argparse
import asyncio
import gc
import json
import sys
import tempfile
import traceback
from pathlib import Path

from benchmarks.throughput import stand_in
from benchmarks.throughput.designs import DESIGNS, Trial
from benchmarks.throughput.footage import Footage
from benchmarks.throughput.rig import Rig
from clipmill.cli.options import configure
from clipmill.engines import create_engine
from clipmill.pipeline.gpus import share_gpus

RECIPES = ("economy", "default")
EVERY_RUN = [
    *(f"ceiling:{recipe}:pre-cut" for recipe in RECIPES),
    *(f"clipmill:{recipe}:{clips}" for recipe in RECIPES for clips in ("pre-cut", "ranges")),
    *(f"vllm-loader:{recipe}:pre-cut" for recipe in RECIPES),
    *(f"batch-script:economy:{clips}" for clips in ("pre-cut", "ranges")),  # its frame rate is fixed
]
HEADER = (
    "| Run | Clips a second | Share of the ceiling | GPU busy | CPU-seconds a clip | Peak GiB | Latency, s "
    "| Tokens a clip: prompt, cached, answers |\n" + "| --- " * 8 + "|"
)


def parse_arguments():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.throughput", description=__doc__)
    add = parser.add_argument
    add("runs", nargs="*", default=EVERY_RUN, metavar="DESIGN:RECIPE:CLIPS[:KEY=VALUE...]",
        help=f"designs: {', '.join(DESIGNS)}; clips: pre-cut, ranges; then settings for this run alone")  # fmt: skip
    add("--model", help="a real model; by default, Qwen3-VL-8B's shape with random weights")
    add("--random-weights", action="store_true", help="the model never stops, so force the answers' lengths")
    add("--set", action="append", default=[], metavar="KEY=VALUE", help="a clipmill setting, for every run")
    add("--size", default="1920x1080", help="of the videos (default: %(default)s)")
    add("--warm-up", type=float, default=25, help="seconds left out of each run (default: %(default)s)")
    add("--seconds", type=float, default=35, help="the least that each run is measured for (default: %(default)s)")
    add("--folder", type=Path, help="keeps the generated inputs; by default a temporary one")
    add("--out", type=Path, help="a JSON Lines file that gets each run's figures and profile")
    arguments = parser.parse_args()
    for run in arguments.runs:
        parts = run.split(":")
        if len(parts) < 3 or parts[0] not in DESIGNS or parts[2] not in ("pre-cut", "ranges"):
            parser.error(f"{run!r} is not a run; one is {EVERY_RUN[0]}")
        if parts[0] == "vllm-loader" and parts[2] == "ranges":
            parser.error("vLLM's loader takes no range")
    return arguments


def settings_for(run, overrides):
    _, recipe, _, *own = run.split(":")
    return configure(None, [*overrides, f"recipe={recipe}", *own])


async def measure(run, rig, footage, overrides, warm_up, seconds):
    design, _, clips, *_ = run.split(":")
    # Filling the engine's batch takes long, and only these two fill it.
    warm_up = warm_up if design in ("ceiling", "clipmill") else warm_up / 4 if design == "vllm-loader" else 0
    settings = settings_for(run, overrides)
    cuts = footage.pre_cut() if clips == "pre-cut" else footage.ranges()
    gc.collect()  # or an earlier run's frames would count in this one's memory
    trial = await Trial.prepare(rig, settings, cuts, warm_up, seconds)
    figures = await trial.meter.measure(DESIGNS[design](trial))
    return {"run": run, "frames": trial.sample.pixels.shape[:3], **figures}


def row(figures, ceiling):
    rate, mean = figures["clips_per_second"], figures["mean"]
    cells = [
        figures["run"],
        f"{rate:.2f}",
        f"{rate / ceiling:.0%}" if ceiling else "",
        f"{mean['gpu_busy']:.0f}%" if "gpu_busy" in mean else "",
        f"{figures['cpu_seconds_per_clip']:.2f}",
        f"{figures['peak']['host_gib']:.1f}",
        f"{mean['total']:.1f}",
        ", ".join(f"{mean[f'{kind}_tokens']:.0f}" for kind in ("prompt", "cached", "completion")),
    ]
    return f"| {' | '.join(cells)} |"


async def main(arguments, folder):
    """Returns how many runs failed."""
    overrides = ["engine.tensor_parallel_size=1", "pipeline.canary=false"]
    if arguments.model is None:
        stand_in.write_model(folder / "model")
        overrides.append("engine.args.load_format=dummy")
    overrides += [f"engine.model={arguments.model or folder / 'model'}", *arguments.set]
    # The one engine leaves room for the run that decodes most on the GPU.
    shares = [share_gpus(settings_for(run, overrides)) for run in arguments.runs]
    engine = create_engine(max(shares, key=lambda settings: settings.decode.nvdec_processes or 0).engine)
    ceilings, failed = {}, 0
    try:
        size = map(int, arguments.size.split("x"))
        model, footage = await asyncio.gather(engine.start(), asyncio.to_thread(Footage, folder, *size))
        rig = Rig(engine, model, random_weights=arguments.random_weights or arguments.model is None)
        # The first requests compile kernels.
        await measure(f"{EVERY_RUN[0]}:pipeline.max_frame_bytes=32MiB", rig, footage, overrides, 0, 0.1)
        print(HEADER, flush=True)
        for run in arguments.runs:
            try:
                figures = await measure(run, rig, footage, overrides, arguments.warm_up, arguments.seconds)
            except Exception:
                traceback.print_exc()
                print(f"| {run} | failed |", flush=True)
                failed += 1
                continue
            design, recipe, *_ = run.split(":")
            if design == "ceiling":
                ceilings[recipe] = figures["clips_per_second"]
            print(row(figures, ceilings.get(recipe)), flush=True)
            if arguments.out:
                with arguments.out.open("a") as out:
                    print(json.dumps(figures), file=out)
    finally:
        await engine.close()
    return failed


if __name__ == "__main__":
    given = parse_arguments()
    with tempfile.TemporaryDirectory() as scratch:
        (given.folder or Path(scratch)).mkdir(parents=True, exist_ok=True)
        sys.exit(asyncio.run(main(given, given.folder or Path(scratch))))
