"""Write the probes: clips whose truth is known by construction, with their jobs, recipe and references."""

import json
import re
from pathlib import Path

import av
import yaml

from clipmill.errors import ConfigError
from clipmill.quality.evaluation.scenes import FPS, LOOKS, QUESTIONS, SIDE, STEPS, Scene, coloured
from clipmill.recipes import Sampling
from clipmill.schema.job import Job

# A weak model takes the first of any choices, and looks blind. Without choices it can still show that it gets pixels.
_READING = {
    "prompt": "Which word is written in the video? Reply with that word alone.",
    "generation": {"max_tokens": 128},
    "checks": {"short_bytes": 0},
}
_STEPS = {
    "prompt": "The disc changes its colour. From when to when does it have each colour?",
    "events": {"cover": True, "choices": sorted({step["text"] for steps in STEPS for step in steps})},
    "generation": {"max_tokens": 256},
}


def write_probes(folder: Path, sampling: Sampling, rounds: int) -> int:
    """Returns the number of clips. In each round, each answer to each question is true exactly once."""
    jobs: list[str] = []
    references: list[str] = []

    def add(name: str, scene: Scene, truths: dict[str, dict[str, object]]) -> None:
        name = re.sub(r"[\W_]+", "-", f"probe {name}").lower()
        _encode(scene, folder / "clips" / f"{name}.mp4")
        jobs.append(Job(url=f"clips/{name}.mp4", tasks=list(truths), job_id=name).to_json().decode())
        references.extend(
            json.dumps({"schema_version": 4, "job_id": name, "task": task, **truth}) for task, truth in truths.items()
        )

    try:
        # A user's own references.jsonl or recipe.yaml must not be overwritten.
        if folder.exists() and any(folder.iterdir()):
            raise ConfigError(f"{folder} is not empty; name a new folder for the probes")
        (folder / "clips").mkdir(parents=True)
        for number, look in enumerate(LOOKS[:rounds], 1):
            for task, question in QUESTIONS.items():
                for answer in question.answers:
                    truths: dict[str, dict[str, object]] = {task: {"category": answer}}
                    if task == "word":
                        truths["reading"] = {"must_mention": [answer]}
                    add(f"{task} {answer} {number}", question.scene(answer, look), truths)
            for steps in STEPS:
                add(f"steps {steps[0]['text']} {number}", coloured(steps, look), {"steps": {"events": steps}})
        (folder / "jobs.jsonl").write_text("\n".join([*jobs, ""]))
        (folder / "references.jsonl").write_text("\n".join([*references, ""]))
        (folder / "recipe.yaml").write_text(_recipe(sampling))
    except OSError as error:
        raise ConfigError(f"cannot write the probes to {folder}: {error.strerror or error}") from None
    return len(jobs)


def _recipe(sampling: Sampling) -> str:
    tasks = {
        task: {"prompt": question.prompt, "categories": question.answers, "generation": {"max_tokens": 128}}
        for task, question in QUESTIONS.items()
    } | {"reading": _READING, "steps": _STEPS}
    # A probe is never split, since no window of it holds the answer.
    whole = sampling.model_dump(exclude_none=True) | {"min_fps": 0}
    return yaml.safe_dump({"schema_version": 1, "name": "probes", "sampling": whole, "tasks": tasks}, sort_keys=False)


def _encode(scene: Scene, path: Path) -> None:
    with path.open("wb") as file, av.open(file, "w", format="mp4") as output:
        stream = output.add_stream("libx264", rate=FPS, options={"preset": "ultrafast", "crf": "18"})
        stream.width, stream.height, stream.pix_fmt, stream.thread_count = SIDE, SIDE, "yuv420p", 1
        if scene.rotation:
            stream.set_display_rotation(scene.rotation)
        shown = None
        for number, image in enumerate(scene.frames):
            if image is not shown:
                shown, frame = image, av.VideoFrame.from_image(image).reformat(format="yuv420p")  # type: ignore[no-untyped-call]
            frame.pts = number
            output.mux(stream.encode(frame))
        output.mux(stream.encode())
