"""`clipmill estimate`: what a manifest would cost, before anything is sent."""

import dataclasses
import json
import math
from collections.abc import Callable, Iterator
from typing import Annotated

import typer

from clipmill.campaign.estimate import Estimate, Range, Stated, estimate
from clipmill.cli import campaign_options, manifest_options, new_app, options
from clipmill.kafka.job_recipes import JobRecipe
from clipmill.manifests import ReadingOptions
from clipmill.manifests.sample import Sample
from clipmill.progress import tally

app = new_app()


@app.command()
@manifest_options.with_reading
def main(
    source: manifest_options.Source,
    recipe: Annotated[
        str | None,
        typer.Option(
            "--recipe",
            metavar="RECIPE",
            help="A recipe file, or a built-in or published recipe. The default is the setting `recipe`.",
        ),
    ] = None,
    rate: Annotated[
        float | None,
        typer.Option(
            metavar="R",
            help="How many of these very clips one worker labels a second. By default the speed is measured on the "
            "running workers, or else taken from the model's benchmark.",
        ),
    ] = None,
    token_rate: Annotated[
        float | None,
        typer.Option(metavar="T", help="The tokens that one worker computes a second, whatever the clips and recipe."),
    ] = None,
    price: Annotated[
        float | None, typer.Option(metavar="P", help="What one GPU costs an hour, in any currency.")
    ] = None,
    sample: Annotated[int, typer.Option(min=1, metavar="N", help="How many jobs to decode, drawn at random.")] = 200,
    seed: campaign_options.Seed = 0,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
    *,
    reading: ReadingOptions,
    config: options.Config = None,
    overrides: options.Overrides = None,
) -> None:
    """Decodes a sample of the jobs, and scales their cost up to the whole manifest. Sends nothing and loads no weights.
    Exits 1 if no video can be read.
    """
    for flag, number in {"--rate": rate, "--token-rate": token_rate, "--price": price}.items():
        if number is not None and not 0 < number < math.inf:
            raise typer.BadParameter(f"{flag} is {number:g}; give a number above 0")
    if rate and token_rate:
        raise typer.BadParameter("--rate and --token-rate both state a worker's speed; give one of them")
    settings = options.configure(config, overrides)
    chosen = None if recipe is None else JobRecipe.find(recipe, settings.kafka)
    with manifest_options.opened(source, settings, reading, recipe=recipe) as manifest:
        found = estimate(manifest, settings, Sample(sample, seed), chosen, Stated(rate, token_rate, price))
    if as_json:
        print(json.dumps(dataclasses.asdict(found)))
    else:
        print("\n".join(f"{name:<15}{text}" for name, text in _describe(found)))
    if found.unreadable_share.value == 1:
        raise typer.Exit(1)


def _describe(found: Estimate) -> Iterator[tuple[str, str]]:
    def of_sample(share: Range, counts: dict[str, int]) -> str:
        return _shown(share, "{:.1%}".format) + (f"; in the sample {tally(counts)}" if counts else "")

    wrong = f"; {found.wrong_rows:,} more rows are wrong" if found.wrong_rows else ""
    yield "jobs", f"{found.jobs:,}, of which {found.sampled:,} were opened{wrong}"
    yield "footage hours", _shown(found.footage_hours)
    yield "unreadable", of_sample(found.unreadable_share, found.unreadable_by_code)
    if found.skipped_by_rule:
        yield "skipped", of_sample(found.skipped_share, found.skipped_by_rule)
    yield "prompt tokens", _shown(found.prompt_tokens)
    yield "answer tokens", f"{_rounded(found.completion_tokens.value)}, if answers have the usual length"
    for name, tokens in found.models.items():
        answers = _rounded(tokens["completion_tokens"].value)
        yield f"model {name} ", f"{_shown(tokens['prompt_tokens'])} prompt tokens and {answers} answer tokens"
    if found.conditional:
        yield "at most", f"{', '.join(found.conditional)} is counted for every clip that its `when` may let through"
    yield "computed", f"{_shown(found.computed_tokens)} tokens, with each video counted once"
    if found.rate is None or found.gpu_hours is None:
        yield "GPU hours", "unknown, as is the model's size; give --rate, or for a captioning model --token-rate"
        return
    yield "GPU hours", _shown(found.gpu_hours)
    if found.cost:
        yield "cost", _shown(found.cost)
    known = {
        "stated": "as stated",
        "workers": f"measured on {found.rate.workers} workers",
        "benchmark": f"scaled from the benchmark of {found.rate.benchmark_model}",
    }[found.rate.basis]
    yield "rate", f"{found.rate.clips_per_second:.3g} clips a second for {found.rate.gpus} GPUs, {known}"


def _rounded(number: float) -> str:
    """To three digits, without an exponent."""
    digits = 2 - math.floor(math.log10(number)) if number else 0
    return f"{round(number, digits):,.{max(0, digits)}f}"


def _shown(span: Range, written: Callable[[float], str] = _rounded) -> str:
    value, low, high = map(written, dataclasses.astuple(span))
    return value if low == high else f"{value} ({low} to {high})"
