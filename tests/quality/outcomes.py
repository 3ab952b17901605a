"""Results with claims and measurements."""

from clipmill.recipes.skip import NUMBERS
from tests.support.campaigns import result

MARKUP = "</script></title><img src=x onerror=alert(1)>\"'><script>alert(2)</script> {{ 7 * 7 }} &amp; 红色的杯子"


def verified(job_id, supports, **fields):
    """`supports` is by sentence."""
    outcome = result(job_id, **{"caption": " ".join(supports)} | fields)
    outcome["details"]["claims"] = {"caption": [{"text": text, "support": p} for text, p in supports.items()]}
    return outcome


def measured(job_id, skipped=None, **numbers):
    outcome = result(job_id)
    outcome["details"]["measurements"] = dict.fromkeys(NUMBERS, 0.5) | numbers | {"hash": "0" * 64}
    if skipped:
        outcome["details"] |= {"skipped": skipped, "confidence": {}}
        del outcome["caption"], outcome["tag"]
    return outcome


def second_pass(job_id, **answers):
    outcome = result(job_id, confidence=None, recipe="bbbb")
    del outcome["caption"], outcome["tag"]
    return outcome | answers
