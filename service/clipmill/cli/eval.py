"""`clipmill eval`: score a run, compare two, and make probes."""

import dataclasses
import io
import json
import shlex
import sys
from pathlib import Path
from typing import Annotated

import typer

from clipmill.cli import new_app, options
from clipmill.cli.selection_options import with_selection
from clipmill.errors import ConfigError
from clipmill.labels.reading import Labels, open_labels
from clipmill.labels.selection import Selection
from clipmill.progress import warn
from clipmill.quality.evaluation import comparing, estimates, scoring, tables
from clipmill.quality.evaluation.matching import match, selected
from clipmill.quality.evaluation.references import read_references
from clipmill.quality.evaluation.scenes import LOOKS
from clipmill.recipes import load_recipe
from clipmill.scratch import scratch_space

_REFERENCES = "Reference labels, as JSON Lines or CSV."
_RESULTS = "The output of `label`, an export or a sink's folder, on a disk or in a store."
_Encoding = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="The references' text encoding, such as gbk. By default it is detected."),
]
_Worst = Annotated[int, typer.Option(min=0, metavar="N", help="How many of the worst cases to list. --json lists all.")]
_Json = Annotated[bool, typer.Option("--json", help="Print JSON instead of tables.")]

app = new_app(no_args_is_help=True)


@app.callback()
def _in_any_locale() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


@app.command()
@with_selection
def score(
    references: Annotated[Path, typer.Argument(metavar="REFERENCES", help=_REFERENCES)],
    results: Annotated[
        str | None, typer.Argument(metavar="RESULTS", help=f"{_RESULTS} The default is to read Kafka.")
    ] = None,
    estimate: Annotated[
        bool,
        typer.Option(
            "--estimate", help="Take the references as a random sample, and estimate the share of wrong labels in all."
        ),
    ] = False,
    worst: _Worst = 10,
    as_json: _Json = False,
    encoding: _Encoding = None,
    *,
    selection: Selection,
    config: options.Config = None,
    overrides: options.Overrides = None,
) -> None:
    """Score results against reference labels.

    Prints the accuracy of each task, and the worst mistakes. A reference without a result counts as wrong.
    """
    settings = options.configure(config, overrides)
    wanted = read_references(references, encoding, warn)
    with open_labels(results, settings, dataclasses.replace(selection, skipped=True), failures=True) as labels:
        if not (wanted := selected(wanted, labels, labels.name)):
            raise ConfigError(f"the selection keeps no clip that {references} has a reference for; widen it")
        found = match(wanted, labels)
        shares = estimates.estimate(wanted, labels) if estimate else {}
    if not found:
        warn(f"no outcome fits any reference; check that names such as {wanted[0].clip!r} are those in the results")
    scored = scoring.score(wanted, found)
    if as_json:
        _print(_json(scored, **({"estimates": shares} if estimate else {})), "\n")
    else:
        tables.print_score(scored, worst, thresholds=not estimate)
        tables.print_estimates(shares)


@app.command()
@with_selection
def compare(
    before: Annotated[str, typer.Argument(metavar="BEFORE", help=_RESULTS)],
    after: Annotated[str, typer.Argument(metavar="AFTER", help="Another run of the same jobs.")],
    references: Annotated[Path | None, typer.Option(metavar="FILE", help=_REFERENCES)] = None,
    worst: _Worst = 10,
    as_json: _Json = False,
    encoding: _Encoding = None,
    *,
    selection: Selection,
    config: options.Config = None,
    overrides: options.Overrides = None,
) -> None:
    """Compare two runs job by job.

    Lists the largest differences first. With --references, it also says which run is better.
    """
    wanted = read_references(references, encoding, warn) if references else []
    settings, selection = options.configure(config, overrides), dataclasses.replace(selection, skipped=True)
    with scratch_space() as scratch:
        old = Labels(scratch, before, settings, selection, name="old_run", failures=True)
        new = Labels(scratch, after, settings, selection, name="new_run", failures=True)
        comparison = comparing.compare(old, new, wanted)
        if not comparison.in_both:
            warn("the runs share no job_id; a default id changes with the URL, the range and the tasks")
        if as_json:
            _print(_json(comparison).removesuffix("}"), ', "differences": [')
            for number, difference in enumerate(comparing.differences(scratch)):
                _print(", " if number else "", difference)
            _print("]}\n")
        else:
            tables.print_comparison(comparison, map(json.loads, comparing.differences(scratch, worst)))


@app.command()
def probes(
    folder: Annotated[Path, typer.Argument(metavar="FOLDER", help="A new or empty folder.")],
    rounds: Annotated[
        int,
        typer.Option(
            min=1, max=len(LOOKS), metavar="N", help="How many sets of 24 clips to write. Each set looks different."
        ),
    ] = 3,
    config: options.Config = None,
    overrides: options.Overrides = None,
) -> None:
    """Write test clips whose right answers are known.

    The folder also gets jobs, references and a recipe that samples frames as yours does. The command prints how to
    label and score them.
    """
    # FFmpeg is slow to import, and the other commands do without it.
    from clipmill.quality.evaluation.probes import write_probes

    count = write_probes(folder, load_recipe(options.configure(config, overrides).recipe).sampling, rounds)
    jobs, recipe, references, results = (
        shlex.quote(str(folder / name)) for name in ("jobs.jsonl", "recipe.yaml", "references.jsonl", "results.jsonl")
    )
    warn(f"{folder} holds {count} probes. With your engine's settings, run:")
    warn(f"  clipmill label --jobs {jobs} --recipe {recipe} > {results}")
    warn(f"  clipmill eval score {references} {results}")


def _json(value: scoring.Score | comparing.Comparison, **more: object) -> str:
    return json.dumps({"schema_version": 1, **vars(value), **more}, ensure_ascii=False, default=_fields)


def _fields(value: object) -> dict[str, object]:
    return {name: field for name, field in vars(value).items() if name != "heading"}


def _print(*texts: str) -> None:
    sys.stdout.buffer.write("".join(texts).encode(errors="backslashreplace"))
