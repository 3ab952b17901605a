"""Lay a survey out as HTML. The template escapes every value, and the page's policy forbids all but its own script."""

import base64
import hashlib
import json
from collections.abc import Iterator, Sequence
from pathlib import Path

import jinja2

from clipmill.quality.evaluation.answers import category_of, label_of
from clipmill.quality.report.claims import passages
from clipmill.quality.report.review import review_data
from clipmill.quality.report.survey import Survey
from clipmill.quality.report.thumbnails import Strip, size_of
from clipmill.recipes.verify import Verify
from clipmill.redact import redact_text, redact_url
from clipmill.schema.failure import Failure

_HERE = Path(__file__).parent
_SCRIPTS = ("page.js", "review.js", "measurements.js")
_TITLES = {
    **{"category": "Category", "confidence": "Confidence", "support": "Weakest claim's support", "flag": "Flags"},
    **{"skipped": "Skipped, by rule", "failure": "Failures", "labeller": "Model and recipe"},
}


def render(survey: Survey, strips: Sequence[Strip | None], source: str) -> Iterator[str]:
    """`strips` holds an item for each pick."""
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
    environment.filters |= {"label": label_of, "data": json.dumps}
    environment.tests["failure"] = lambda outcome: isinstance(outcome, Failure)
    return environment.get_template("page.html").generate(
        source=source,
        survey=survey,
        cards=list(zip(survey.picks, strips, strict=True)),
        titles=_TITLES,
        threshold=Verify().threshold,
        style=style,
        script=script,
        policy=f"default-src 'none'; img-src data:; style-src {_digest(style)}; script-src {_digest(script)}",
        size_of=size_of,
        passages=passages,
        review_data=review_data,
    )


def _percent(share: float) -> str:
    """Never rounds to none or to all."""
    return "<0.1%" if 0 < share < 0.001 else ">99.9%" if 0.999 < share < 1 else f"{share:.1%}"


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def _digest(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
