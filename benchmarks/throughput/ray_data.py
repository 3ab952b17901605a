"""Clips a second through Ray Data LLM, which starts its own vLLM: `python -m benchmarks.throughput.ray_data`.

Ray's stage for videos uses vLLM's loader, which takes no range and passes full-size frames on, once for each task. So
this gives Ray its best case: a `flat_map` decodes each clip once with OpenCV, and the prompts are already tokenised.
"""

import argparse
import json
import os
import statistics
import tempfile
import time
from collections import Counter, defaultdict
from itertools import islice
from pathlib import Path

import numpy as np

from benchmarks.throughput import stand_in
from benchmarks.throughput.footage import FPS, Footage
from benchmarks.throughput.rig import VIDEO
from clipmill.clip import SpanInfo
from clipmill.engines.prompt import Prompter
from clipmill.pipeline import planner_for
from clipmill.recipes import load_recipe
from clipmill.settings.engine import EngineSettings

_RUNS = ["economy:pre-cut", "economy:ranges", "default:pre-cut", "default:ranges"]
_ENGINE = {
    "load_format": "dummy",
    "max_model_len": 16384,
    "max_num_batched_tokens": 16384,
    "max_num_seqs": 256,
    "enable_prefix_caching": True,
    "limit_mm_per_prompt": {"image": 0, "video": 1},
    "disable_log_stats": True,
}


def parse_arguments():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.throughput.ray_data", description=__doc__)
    add = parser.add_argument
    add("runs", nargs="*", default=_RUNS, metavar="RECIPE:CLIPS", help="they follow each other in one dataset")
    add("--clips", type=int, default=300, help="in each run; the first and last fifth are left out of its rate")
    add("--decoders", type=int, default=max(1, os.cpu_count() * 3 // 4))
    add("--model", help="a folder; by default, Qwen3-VL-8B's shape")
    add("--engine", type=json.loads, default={}, metavar="JSON", help="more arguments for vLLM")
    add("--size", default="1920x1080")
    add("--folder", type=Path, help="keeps the generated inputs; by default a temporary one")
    return parser.parse_args()


def rows_of(run, count, first, prompter, footage, size):
    name, corpus = run.split(":")
    recipe = load_recipe(name)
    plan = planner_for(recipe, prompter.model)(SpanInfo(10 * FPS, 10, *size))
    head = prompter.encode(prompter.head(VIDEO))
    for number, cut in enumerate(islice(footage.corpus(corpus).cuts, count), first):
        questions = []
        for task in recipe.tasks.values():
            # Any clip will do: it only tells the prompter that frames go first.
            request = stand_in.with_usual_length(task.kind.request(task.text, plan), number)
            sampling = {"temperature": 0, "max_tokens": request.generation.max_tokens, "detokenize": False}
            if request.json_schema:
                sampling |= {"structured_outputs": {"json": json.dumps(request.json_schema)}, "logprobs": 0}
            questions.append({"tokenized_prompt": [*head, *prompter.tail(request)], "sampling_params": sampling})
        indices = [cut.start_frame + (2 * at + 1) * 10 * FPS // (2 * plan.count) for at in range(plan.count)]
        clip = {"url": cut.url, "indices": indices, "size": [plan.width, plan.height], "questions": questions}
        yield {"run": run, "number": number, "clip": json.dumps(clip)}


def decode(row, started):
    import cv2

    # Clips that were decoded while the engine starts would cost their run nothing.
    while row["number"] and not started.exists():
        time.sleep(0.1)
    cv2.setNumThreads(1)
    clip, frames = json.loads(row["clip"]), []
    indices = clip["indices"]
    video = cv2.VideoCapture(clip["url"], cv2.CAP_FFMPEG, [cv2.CAP_PROP_N_THREADS, 1])
    video.set(cv2.CAP_PROP_POS_FRAMES, indices[0])
    for index in range(indices[0], indices[-1] + 1):
        video.grab()
        if index in indices:
            small = cv2.resize(video.retrieve()[1], clip["size"], interpolation=cv2.INTER_AREA)
            frames.append(cv2.cvtColor(small, cv2.COLOR_BGR2RGB))
    timing = {"fps": FPS, "frames_indices": [at - indices[0] for at in indices], "total_num_frames": 10 * FPS}
    shared = {
        "run": row["run"],
        "number": row["number"],
        "tasks": len(clip["questions"]),
        "multimodal_data": {"video": [(np.stack(frames), {**timing, "do_sample_frames": False})]},
        "multimodal_uuids": {"video": [str(row["number"])]},
    }
    return [{**shared, "question": json.dumps(question)} for question in clip["questions"]]


def prepare(row):
    question = json.loads(row["question"])
    return {**question, "mm_processor_kwargs": {"do_sample_frames": False, "do_resize": False}}


def start_ray(home):
    """On loopback. Without this file Ray asks the clouds where it runs, even with its statistics off."""
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    os.environ.setdefault("XDG_CACHE_HOME", str(Path.home() / ".cache"))
    os.environ.update(HOME=str(home), RAY_USAGE_STATS_ENABLED="0", RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0")
    import ray

    ray.init(address="local", include_dashboard=False, num_gpus=1, num_cpus=max(4, os.cpu_count()))
    ray.data.DataContext.get_current().enable_progress_bars = False
    return ray


def main(arguments, scratch):
    folder, size = arguments.folder or scratch, tuple(map(int, arguments.size.split("x")))
    if not (model := Path(arguments.model or folder / "8b")).exists():
        stand_in.write_model(model, "8b")
    prompter, footage, count = Prompter(EngineSettings(model=str(model))), Footage(folder, *size, ()), arguments.clips
    rows = [
        row for at, run in enumerate(arguments.runs) for row in rows_of(run, count, at * count, prompter, footage, size)
    ]
    ray = start_ray(scratch)
    from ray.data.llm import build_processor, vLLMEngineProcessorConfig

    # A batch is one clip's two tasks, and enough of them run at once to fill the engine.
    config = vLLMEngineProcessorConfig(
        model_source=str(model),
        engine_kwargs=_ENGINE | arguments.engine,
        batch_size=2,
        max_concurrent_batches=128,
        chat_template_stage=False,
        tokenize_stage=False,
        detokenize_stage=False,
        log_engine_metrics=False,
    )
    kept = ("run", "number", "tasks", "num_generated_tokens")
    label = build_processor(config, preprocess=prepare, postprocess=lambda row: {name: row[name] for name in kept})
    clips = ray.data.from_items(rows, override_num_blocks=len(rows))
    answered, finished = Counter(), defaultdict(list)
    started = scratch / "started"
    decoded = clips.flat_map(decode, fn_args=[started], compute=ray.data.TaskPoolStrategy(size=arguments.decoders))
    for batch in label(decoded).iter_batches(batch_size=None, prefetch_batches=0):
        started.touch()
        for run, number, tasks in zip(batch["run"], batch["number"], batch["tasks"], strict=True):
            answered[number] += 1
            if answered[number] == tasks:
                finished[run].append(time.monotonic())
                if len(finished[run]) == count:
                    times = finished[run][count // 5 : count - count // 5]
                    rate = statistics.linear_regression(times, range(len(times))).slope
                    print(f"| ray-data:{run} | {rate:.2f} | over {times[-1] - times[0]:.0f} s |", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(parse_arguments(), Path(temporary))
