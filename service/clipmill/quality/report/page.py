"""Lay a survey out as HTML. The template escapes every value, and the page's policy forbids all but its own script."""

import base64
import hashlib
import json
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import jinja2

from clipmill.quality.evaluation.answers import category_of
from clipmill.quality.report.claims import passages, timed_passages
from clipmill.quality.report.flags import MEANINGS
from clipmill.quality.report.preview import Preview
from clipmill.quality.report.review import answer_data, checked_itself, review_data
from clipmill.quality.report.survey import Survey
from clipmill.recipes.verify import Verify
from clipmill.redact import redact_text, redact_url
from clipmill.schema.failure import Failure
from clipmill.schema.timed import is_timed

_HERE = Path(__file__).parent
_SCRIPTS = ("page.js", "player.js", "marks.js", "estimate.js", "review.js", "measurements.js")
_TITLES = {
    **{"category": "Category", "confidence": "Confidence", "support": "Weakest claim's support", "flag": "Flags"},
    **{"skipped": "Skipped, by rule", "failure": "Failures", "labeller": "Model and recipe"},
}


def render(survey: Survey, previews: Sequence[Preview | str | None], source: str, place: str) -> Iterator[str]:
    """`previews` holds an item for each pick, and then for each similar clip.

    `source` is the labels' name, and `place` says where they lie.
    """
    style, *scripts = ((_HERE / name).read_text(encoding="utf-8") for name in ("page.css", *_SCRIPTS))
    script = "\n".join(scripts)
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_HERE),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"number": "{:,}".format, "percent": _percent, "json": _json}
    environment.filters |= {"redact_url": redact_url, "redact_text": redact_text, "category": category_of}
    # As ASCII JSON, any text passes through an attribute unchanged.
    environment.filters |= {"data": partial(json.dumps, separators=(",", ":")), "base64": _base64}
    environment.tests["failure"] = lambda outcome: isinstance(outcome, Failure)
    environment.tests["timed"] = is_timed
    checks = (task.verify for recipe in survey.recipes.values() for task in recipe.tasks.values())
    return environment.get_template("page.html").generate(
        source=source,
        survey=survey,
        cards=list(zip(survey.picks, previews, strict=False)),
        similar=survey.similar,
        stills=[isinstance(one, Preview) and one.still for one in previews[len(survey.picks) :]],
        titles=_TITLES,
        meanings=MEANINGS,
        threshold=max((check.threshold for check in checks if check), default=Verify().threshold),
        style=style,
        script=script,
        policy="default-src 'none'; img-src data:; media-src data:; "
        f"style-src {_digest(style)}; script-src {_digest(script)}",
        passages=passages,
        timed_passages=timed_passages,
        review_data=partial(review_data, place=place),
        answer_data=partial(answer_data, survey=survey),
        checked_itself=partial(checked_itself, survey=survey),
        populations={task: [of.rows, of.mean_score] for task, of in survey.populations.items()},
    )


def _percent(share: float) -> str:
    """Never rounds to none or to all."""
    return "<0.1%" if 0 < share < 0.001 else ">99.9%" if 0.999 < share < 1 else f"{share:.1%}"


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def _digest(text: str) -> str:
    return f"'sha256-{_base64(hashlib.sha256(text.encode()).digest())}'"


def _base64(data: bytes) -> str:
    return base64.b64encode(data).decode()
