"""Events and speech on the player's timeline."""

from clipmill.quality.report.claims import timed_passages
from clipmill.schema.result import CheckedClaim
from tests.quality.outcomes import MARKUP
from tests.support.campaigns import result
from tests.support.timed import timed
from tests.support.videos import write_video


def claim(start, end, text, support, **more):
    return {"start_seconds": start, "end_seconds": end, "text": text, "support": support, **more}


def supports(answer, claims, *window):
    found = timed_passages(timed(*answer), [CheckedClaim(**each) for each in claims], *window)
    return [(one.start, one.end, [each.support for each in one.passage.claims], one.dropped) for one in found]


def test_an_event_has_the_claims_of_its_own_seconds():
    claims = [
        claim(0, 9, "walks far", 0.9),
        claim(2, 4, "walks", 0.1),
        claim(3, 5, "Sits.", 0.8),
        claim(3, 5, "Eats.", 0.7),
    ]
    assert supports([(0, 9, "walks far"), (3, 5, "Sits. Eats.")], claims) == [
        (0, 9, [0.9], False),
        (2, 4, [0.1], True),
        (3, 5, [0.8, 0.7], False),
    ]


def test_an_event_that_a_window_cut_has_the_claims_of_both_parts():
    claims = [claim(6, 10, "Pours the tea.", 0.9, window=0), claim(10, 13, "pouring tea", 0.4, window=1)]
    assert supports([(6, 13, "Pours the tea.")], claims) == [(6, 13, [0.9, 0.4], False)]
    assert supports([(0, 3, "pouring tea")], claims, 1, 10) == [(10, 13, [0.4], False)]


def test_each_has_a_lane_and_a_click_seeks(open_report, tmp_path):
    answers = {"steps": timed((0, 1.05, "reach"), (1.05, 4, MARKUP)), "speech": timed((3, 3.5, MARKUP)), "none": []}
    outcome = result("a", url=str(write_video(tmp_path / "a.mp4", 40, fps=10)), end_frame=39, **answers)
    claims = [claim(0, 1.05, "reach", 0.9), claim(1.05, 4, MARKUP, 0.1), claim(2, 3, "drop", 0.05)]
    outcome["details"]["claims"] = {"steps": claims}
    page = open_report([outcome])
    assert page.locator(".timeline p").all_text_contents() == ["steps", "speech"]
    assert page.locator(".events .event").all_text_contents() == ["reach", MARKUP, "drop", MARKUP]
    assert page.locator(".events .unsupported").all_text_contents() == [MARKUP, "drop"]
    assert page.locator(".timed .unsupported title").all_text_contents() == [f"1.1–4.0 s: {MARKUP} (support 0.10)"]
    assert (page.locator("script").count(), page.locator("#cards img").count()) == (1, 0)

    lane, said = (page.locator(selector).last for selector in (".timed", ".timed path"))
    whole, part = lane.bounding_box(), said.bounding_box()
    assert round(4 * (part["x"] + part["width"] / 2 - whole["x"]) / whole["width"], 2) == 3.25
    said.click()
    assert page.inner_text(".controls output") == "3.00 s, frame 30"
    page.wait_for_function("() => Math.abs(document.querySelector('video').currentTime - 3.05) < 0.01")
    page.get_by_role("button", name="1.1–4.0 s").click()
    assert page.inner_text(".controls output") == "1.10 s, frame 11"
    assert page.locator(".events .now").all_text_contents() == ["1.1–4.0 s"]
    assert page.locator("[data-verdict='wrong']").count() == 0
