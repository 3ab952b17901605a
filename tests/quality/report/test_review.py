"""Claims and a reviewer's marks, in a real Chromium."""

import json
import random

from clipmill.manifests import ReadingOptions, open_manifest
from clipmill.quality.evaluation.estimates import span
from clipmill.quality.evaluation.interval import interval
from clipmill.recipes import load_recipe
from tests.quality.outcomes import MARKUP, verified
from tests.quality.report.conftest import LOADED
from tests.support.campaigns import clipmill, result
from tests.support.videos import write_video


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
    page.click("#everything")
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
        verified("last", {"A cup.": 1}, category="ego"),
        verified(MARKUP, {"A dog.": 0.35}),
    ]
    page = open_report(outcomes, "--no-thumbnails")
    page.click("#everything")
    page.keyboard.type("jwwe")  # 007: its caption and its tag are wrong
    page.keyboard.press("Control+a")
    page.keyboard.type(f"just red {MARKUP}\nje")
    assert page.locator(".said option").all_text_contents() == ["robot", "ego"]
    page.keyboard.type("ego\njwkrre")
    page.keyboard.type(" thrown away")
    page.keyboard.press("Escape")
    assert page.inner_text("#marked") == "2 right, 2 wrong, 2 edited"
    page.reload()
    page.wait_for_selector(LOADED, state="attached")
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

    page.click("#everything")
    page.keyboard.type("ju")
    page.get_by_role("button", name="Right").nth(5).click()
    assert page.inner_text("#marked") == "1 right, 1 wrong, 2 edited"
    outcomes[3] = verified(MARKUP, {"A cat.": 0.35})
    assert open_report(outcomes, "--no-thumbnails").inner_text("#marked") == "1 right, 1 wrong, 1 edited"


def verdicts(page):
    """Of the marked answers, by clip and task."""
    return page.locator("[data-verdict]:not([data-verdict=''])").evaluate_all(
        """all => Object.fromEntries(all.map(one => [
            one.closest(".card").querySelector(".id").textContent + " " + JSON.parse(one.dataset.label).task,
            one.dataset.verdict]))"""
    )


def test_a_key_marks_the_answer_in_view(open_report, tmp_path):
    clip = {"url": str(write_video(tmp_path / "a.mp4")), "end_frame": 29}
    page = open_report([result(name, **clip) for name in "abcde"])
    page.click("#everything")
    page.keyboard.type("jeNo.\n")
    page.locator(".card").nth(1).evaluate("card => card.scrollIntoView({block: 'end'})")
    assert page.inner_text(".card.current .id") == "a"
    page.locator(".enlarge").nth(1).click()
    video, text = (page.locator(part).bounding_box() for part in (".large video", ".large .answer.current"))
    assert video["width"] > 500 and video["x"] + video["width"] <= text["x"]
    page.locator(".enlarge").nth(1).click()
    page.keyboard.press("r")
    page.locator(".card").nth(3).evaluate("card => card.scrollIntoView()")
    page.keyboard.press("w")
    assert verdicts(page) == {"a caption": "edited", "b caption": "right", "d caption": "wrong"}


def test_marks_belong_to_their_clip_and_their_set(open_report):
    open_report([result("a")], "--no-thumbnails").keyboard.type("jw")
    assert verdicts(open_report([result("a")], "--no-thumbnails", name="other.jsonl")) == {}
    page = open_report([result("a", url="s3://other/a.mp4")], "--no-thumbnails")
    assert (verdicts(page), page.is_disabled("#references")) == ({}, True)
    assert verdicts(open_report([result("a"), result("b")], "--no-thumbnails")) == {"a caption": "wrong"}


def test_storage_is_left_alone_until_the_browser_has_replied_and_no_mark_is_lost_meanwhile(open_report):
    page = open_report([result("a")], "--no-thumbnails")
    page.keyboard.type("jww")
    page.add_init_script("navigator.storage.persisted = () => new Promise((resolve) => (window.reply = resolve))")
    page.reload()
    page.keyboard.type("jr")
    assert verdicts(page) == {"a caption": "right"}
    page.evaluate("reply()")
    assert verdicts(page) == {"a caption": "right", "a tag": "wrong"}
    assert sorted(page.evaluate("Object.values(localStorage)")) == ['{"verdict":"right"}', '{"verdict":"wrong"}']


def test_a_mark_that_could_not_be_stored_outlasts_a_mark_in_another_tab(open_report):
    page = open_report([result("a")], "--no-thumbnails")
    page.evaluate("""() => {
        const { key } = [...labels.values()][1];
        localStorage.setItem(key, '{"verdict": "right"}');
        window.fromAnotherTab = new StorageEvent("storage", { key });
        Storage.prototype.setItem = () => { throw new DOMException("full", "QuotaExceededError"); };
    }""")
    page.keyboard.type("jw")
    page.evaluate("dispatchEvent(fromAnotherTab)")
    assert (verdicts(page), page.is_visible("#unsaved")) == ({"a caption": "wrong", "a tag": "right"}, True)


def test_a_category_is_chosen_from_the_recipes(open_report):
    recipe = load_recipe("default")
    page = open_report([result("a", recipe=recipe.hash)], "--no-thumbnails")
    page.keyboard.type("jje")
    assert page.locator(".said option").all_text_contents() == [*recipe.tasks["tag"].categories]
    page.get_by_role("option", name="human").click()
    assert page.locator(".correction:visible, .said select").all_text_contents() == ["human"]


def test_undo_brings_a_correction_and_a_false_sentence_back(open_report):
    page = open_report([result("a", caption="A cup. A dog.")], "--no-thumbnails")
    page.get_by_text("A dog.").click()
    page.keyboard.type("e Later.\n")
    for keys in ("rz", "uz", "wk", "rkuzz"):
        page.keyboard.type(keys)
        assert page.locator(".false, .correction:visible").all_text_contents() == ["A dog.", "A cup. A dog. Later."]
    page.click("#undo")
    page.keyboard.press("Control+z")
    assert (verdicts(page), page.is_disabled("#undo")) == ({}, True)


def test_filters_for_what_is_unmarked_or_marked_wrong(open_report):
    page = open_report([result(name) for name in "abcd"], "--no-thumbnails")
    page.click("#everything")
    page.keyboard.type("jrrrwr")
    for value, left in (("wrong", "b"), ("unmarked", "cd")):
        page.select_option("#marks", value)
        assert page.locator(".card:visible .id").all_text_contents() == list(left)
    page.keyboard.type("jw")
    assert verdicts(page)["c tag"] == "wrong"


def test_the_first_marks_are_a_random_sample_and_the_page_estimates_as_eval_does(open_report, tmp_path):
    draw = random.Random(0)
    texts = ["A dog." if n % 4 == 0 else "A cup." for n in range(2000)]
    supports = [draw.betavariate(*(1, 6) if text == "A dog." else (6, 1)) for text in texts]
    outcomes = [verified(str(n), {text: supports[n]}) for n, text in enumerate(texts)]
    for outcome in outcomes:
        del outcome["tag"]
    page = open_report(outcomes, "--no-thumbnails", "--sample", 100)
    first = page.locator(".card:visible .sentence").all_text_contents()[:40]
    assert 5 <= first.count("A dog.") <= 16
    page.keyboard.type("j" + "".join("w" if text == "A dog." else "r" for text in first))
    page.click("#everything")
    page.keyboard.type("j" + "w" * 40)  # the weakest: examples, and clips from further down the queue

    arguments = download(page, "references", tmp_path), tmp_path / "results.jsonl", "--estimate"
    found = json.loads(clipmill(None, "eval", "score", *arguments, "--json").stdout)["estimates"]["caption"]
    assert 40 <= found["reviewed"] <= 42 and found["low"] < 0.25 < found["high"] < found["low"] + 0.22
    shown = page.inner_text("#estimates")
    assert shown.startswith(f"caption: {found['reviewed']} of 100 reviewed (")
    assert (
        f"{page.inner_text('#estimates b[title]').partition(' of')[0]} of 2,000"
        in clipmill(None, "eval", "score", *arguments).stdout
    )

    for wrong, count, rows in ((0, 1, 9), (1, 1, 500), (1, 50, 10**7), (3, 150, 200), (80, 200, 10**5)):
        script = """([wrong, count, rows]) => span(Array.from({length: count}, (_, n) =>
            (marks.set(n, {verdict: n < wrong ? "wrong" : "right"}), {key: n})), rows, null)"""
        expected = span(interval([(n < wrong, None) for n in range(count)], rows, None))
        assert page.evaluate(script, [wrong, count, rows]) == expected
