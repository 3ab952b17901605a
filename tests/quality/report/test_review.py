"""Claims and a reviewer's marks, in a real Chromium."""

import json

from clipmill.manifests import ReadingOptions, open_manifest
from tests.quality.outcomes import MARKUP, verified
from tests.support.campaigns import clipmill, result


def download(page, name, folder):
    with page.expect_download() as started:
        page.click(f"#{name}")
    started.value.save_as(path := folder / started.value.suggested_filename)
    return path


def test_unsupported_claims_are_marked_and_the_weakest_come_first(open_report):
    facts, windows = (
        result("facts", caption="一只红狗在跑。天很蓝。"),
        verified("windows", {"A cat.": 0.25}, caption="Pets."),
    )
    facts["details"]["claims"] = {
        "caption": [
            {"text": "狗在跑。", "support": 0.9, "sentence": "一只红狗在跑。"},
            {"text": "狗是红的。", "support": 0.2, "sentence": "一只红狗在跑。"},
            {"text": "天很蓝。", "support": 0.3},
        ]
    }
    window = {"start_frame": 0, "end_frame": 9, "start_seconds": 0, "end_seconds": 1, "answers": {"caption": "A cat."}}
    windows["details"]["windows"] = [window]
    windows["details"]["claims"]["caption"][0]["window"] = 0
    flagged = verified("flagged", {"An arm.": 0.4, MARKUP: 0.1})
    dropped = verified("dropped", {"A goat.": 0.01, "A cup.": 0.9}, caption="A cup.")
    page = open_report([result("plain"), windows, facts, flagged, dropped], "--no-thumbnails")
    assert page.locator(".id").all_text_contents() == ["dropped", "flagged", "facts", "windows", "plain"]
    texts = page.locator("[data-label] > div > span.text:first-child")
    assert texts.all_text_contents()[:3] == ["A cup.", f"An arm. {MARKUP}", "一只红狗在跑。天很蓝。"]
    assert page.locator(".text .unsupported").all_text_contents() == [MARKUP, "一只红狗在跑。", "A cat."]
    assert page.locator(".absent:visible").all_text_contents() == ["First written: A goat.", "In window 1: A cat."]
    page.fill("#threshold", "0.5")
    assert page.locator(".text .unsupported").count() == 5


def test_marks_by_keyboard_survive_a_reload_and_feed_eval_and_submit(open_report, tmp_path):
    metadata = {"id": 2**63 - 1, "note": MARKUP, "from": "s3://clips/b.mp4?X-Amz-Signature=secret"}
    outcomes = [
        verified("right", {"A cup.": 0.9}),
        verified("007", {"A goat.\r\nIt eats.": 0.1}, metadata=metadata, start_frame=30),
        verified(MARKUP, {"A dog.": 0.35}),
    ]
    page = open_report(outcomes, "--no-thumbnails")
    page.keyboard.type("jwwe")  # 007: its caption and its tag are wrong
    page.keyboard.press("Control+a")
    page.keyboard.type(f"just red {MARKUP}\nje")
    page.keyboard.press("Control+a")
    page.keyboard.type("ego\njwkrre")
    page.keyboard.type(" thrown away")
    page.keyboard.press("Escape")
    assert page.inner_text("#marked") == "2 right, 2 wrong, 2 edited"
    page.reload()
    assert page.inner_text("#marked") == "2 right, 2 wrong, 2 edited"
    assert page.locator(".correction:visible").all_text_contents() == [f"just red {MARKUP}", "ego"]

    references = download(page, "references", tmp_path)
    run = clipmill(None, "eval", "score", references, tmp_path / "results.jsonl", "--json")
    scored = json.loads(run.stdout)
    assert scored["verdicts"] == {"caption": {"right": 1, "wrong": 2}}
    assert scored["categories"]["tag"]["confusion"] == {
        "(another)": {"robot": 1},
        "ego": {"robot": 1},
        "robot": {"robot": 1},
    }
    assert scored["thresholds"][0]["steps"][2] == {"threshold": 0.3, "right_kept": 1, "wrong_caught": 1}
    assert json.dumps([f"just red {MARKUP}"], ensure_ascii=False) in references.read_text(encoding="utf-8")

    with open_manifest(str(download(page, "redo", tmp_path)), ReadingOptions(), print) as manifest:
        jobs = {row.job.id: row.job for row in manifest}
    assert jobs.keys() == {"007", MARKUP}
    assert (jobs["007"].url, jobs["007"].start_frame, jobs["007"].end_frame) == ("s3://clips/007.mp4", 30, 299)
    assert jobs["007"].metadata == metadata | {"from": "s3://clips/b.mp4"}

    page.keyboard.type("ju")
    page.get_by_role("button", name="Right").last.click()
    assert page.inner_text("#marked") == "1 right, 1 wrong, 2 edited"
    outcomes[2] = verified(MARKUP, {"A cat.": 0.35})
    assert open_report(outcomes, "--no-thumbnails").inner_text("#marked") == "1 right, 1 wrong, 1 edited"
