"""The page in a real Chromium."""

from clipmill.clip import Flag
from clipmill.quality.report.flags import MEANINGS
from clipmill.recipes import load_recipe
from tests.quality.outcomes import MARKUP, measured, verified
from tests.support.campaigns import result
from tests.support.videos import write_video


def shown(page):
    return page.locator(".card:visible .id").all_text_contents()


def bars(page, kind):
    return [" ".join(text.split()) for text in page.locator(f".group.{kind} label").all_text_contents()]


def failure(job_id, code, **error):
    return {"job_id": job_id, "url": None, "error": {"code": code, "message": "It went wrong.", **error}}


def test_markup_is_text_wherever_it_stands(open_report):
    marked = result(MARKUP, MARKUP, flags=[MARKUP], model=MARKUP, caption=MARKUP, metadata={MARKUP: MARKUP})
    marked |= {"url": MARKUP, MARKUP: {MARKUP: [MARKUP, 3, None, {"deep": [[[MARKUP]]]}]}}
    window = {"start_frame": 0, "end_frame": 9, "start_seconds": 0, "end_seconds": 1, "answers": {"caption": MARKUP}}
    marked["details"]["windows"] = [window]
    failed = failure("b", MARKUP, message=MARKUP, task=MARKUP, answer=MARKUP) | {"partial_answers": {"caption": MARKUP}}
    page = open_report([marked, failed])
    page.click("#everything")
    assert page.locator(".answer .text").first.inner_text() == MARKUP
    assert page.locator("h3").first.inner_text() == MARKUP
    assert page.locator("blockquote").inner_text() == MARKUP
    assert page.locator("script").count() == 1
    assert page.locator("#cards img, aside img").count() == 0


def test_a_flag_names_its_tasks_and_says_what_it_means(open_report):
    flagged = result("a", flags=["retried", "black_frames", "of_a_later_release"])
    flagged["details"]["answer_flags"] = {"caption": ["retried"], "tag": ["retried"]}
    page = open_report([flagged], "--no-thumbnails")
    assert sorted(text.strip() for text in page.locator(".flagged").all_inner_texts()) == [
        "black_frames The sampled frames are black.",
        "of_a_later_release",
        "retried in caption, tag. The first answer failed a check, and a retry passed.",
    ]
    assert set(MEANINGS) == set(Flag)
    assert "E edit" in page.text_content("#keys")


def test_filters_search_and_order(open_report):
    outcomes = [
        result("a", "robot", confidence=0.95),
        result("b", "robot", confidence=0.3, flags=["retried", "short_answer"]),
        result("c", "human", confidence=0.6, flags=["retried"], caption="一个人拿起红色的杯子。"),
        result("d", "ego", confidence=None),
        *(failure(name, code) for name, code in zip("efg", ["answer_invalid", *["source_denied"] * 2], strict=True)),
    ]
    page = open_report(outcomes, "--no-thumbnails")
    assert bars(page, "category") == ["robot 2 50.0%", "human 1 25.0%", "ego 1 25.0%"]
    assert bars(page, "failure") == ["source_denied 2 66.7%", "answer_invalid 1 33.3%"]
    assert page.locator("#sampled").count() == 0
    assert sorted(shown(page)) == list("abcd")
    steps = [("robot", "ab"), ("human", "abc"), ("retried", "bc"), ("under 0.5", "b"), ("source_denied", "")]
    for name, left in steps:
        page.get_by_label(name).check()
        assert shown(page) == list(left)
    assert page.get_by_text("No clip on this page matches.").is_visible()
    page.click("#clear")
    page.select_option("#order", "confidence")
    assert shown(page) == list("bcadefg")
    page.fill("#search", "杯子 HUMAN")
    assert shown(page) == ["c"]
    assert page.inner_text("#shown") == "1 of 7 clips"


def test_a_sample_says_so_and_its_counts_cover_all(open_report):
    outcomes = [result(str(number), "robot" if number else "unsafe") for number in range(1500)]
    page = open_report(outcomes, "--no-thumbnails", "--sample", 10)
    assert "sample of 11 out of 1,500: 10 drawn at random, and 1 added" in page.inner_text("#sampled")
    assert bars(page, "category") == ["robot 1,499 >99.9%", "unsafe 1 <0.1%"]
    page.get_by_label("unsafe").check()
    assert shown(page) == ["0"]


def loaded(page):
    return page.locator(".card:has(video[src]) .id").all_text_contents()


def test_only_clips_near_the_screen_are_loaded_and_an_unsafe_one_waits_to_be_asked(open_report, tmp_path):
    clip = {"url": str(write_video(tmp_path / "a.mp4")), "end_frame": 29}
    signed = "s3://clips/b.mp4?X-Amz-Signature=secret"
    outcomes = [measured("u") | clip | {"tag": {"primary_category": "unsafe"}}, *(result(n, **clip) for n in "abcde")]
    outcomes += [
        measured("dark", "brightness", brightness=0.01) | clip,
        result("s", url=signed, metadata={"a": signed}),
    ]
    page = open_report(outcomes)
    assert "no store serves s3://" in page.text_content(".card .placeholder")
    assert "secret" not in page.content()
    page.click("#everything")
    page.keyboard.press("j")
    page.keyboard.press("ArrowRight")
    page.wait_for_function("() => document.querySelectorAll('video[src]').length == 1")
    unsafe = page.locator("video").first
    assert (loaded(page), unsafe.evaluate("video => getComputedStyle(video).filter")) == (["a"], "blur(28px)")
    assert page.locator(".current .seen path").count() == 2

    page.click("#measurements > summary")
    page.get_by_label("brightness under").fill("10")
    assert page.locator("#dropped img").evaluate("i => getComputedStyle(i).filter") == "none"
    assert page.locator("#kept img").evaluate("i => getComputedStyle(i).filter") == "blur(14px)"
    page.get_by_text("Unsafe. Show it").click()
    page.wait_for_function("() => document.querySelector('video').currentTime > 0")
    assert unsafe.evaluate("video => getComputedStyle(video).filter") == "none"
    page.locator(".current .seen path").last.dispatch_event("click")
    assert page.inner_text(".current .controls output") == "0.70 s, frame 21"
    page.locator("#dropped button").click()
    page.wait_for_function("() => !document.querySelector('video').hasAttribute('src')")
    assert "dark" in loaded(page)


def test_a_long_caption_is_readable_beside_its_clip_at_any_width(open_report, tmp_path):
    clip = {"url": str(write_video(tmp_path / "a.mp4")), "end_frame": 29, "caption": "A robot lifts a cup. " * 60}
    page = open_report([result(name, **clip) for name in "abc"])
    for width, least in ((1280, 420), (900, 400), (380, 300)):
        page.set_viewport_size({"width": width, "height": 700})
        page.click("#everything")
        page.evaluate("scrollTo(0, 0)")
        page.keyboard.type("jjjjjkk")
        assert (page.inner_text(".current .id"), page.inner_text(".answer.current h4")) == ("b", "caption")
        bar, answer, video = (page.locator(s).bounding_box() for s in ("#review", ".answer.current", ".current video"))
        assert answer["width"] >= least
        assert bar["y"] + bar["height"] <= answer["y"] < 600
        assert width < 768 or bar["y"] + bar["height"] <= video["y"] < 200
        assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_the_page_says_when_a_model_checked_itself(open_report):
    own, other, old, given = (verified(name, {"A cup.": 0.9}) for name in ("own", "other", "old", "given"))
    own["details"] |= {"written_by": {"caption": "qwen"}, "checked_by": {"caption": "qwen"}}
    other["details"] |= {"written_by": {"caption": "qwen"}, "checked_by": {"caption": "gemma"}}
    old["details"]["recipe"]["hash"], given["details"]["recipe"]["hash"] = (
        load_recipe(name).hash for name in ("verified", "audit")
    )
    page = open_report([own, other, old, given], "--no-thumbnails")
    assert sorted(page.locator(".card:has(.self) .id").all_text_contents()) == ["old", "own"]
    assert page.is_visible("#self")


def test_no_results_make_a_page_that_says_so(open_report):
    assert open_report([]).get_by_text("There are no results or failures yet.").is_visible()


def test_a_threshold_shows_its_share_of_all_and_the_clips_on_either_side(open_report):
    outcomes = [measured(str(n), brightness=0.5 + n / 10_000, motion=0.02) for n in range(996)]
    outcomes += [measured(MARKUP, brightness=0.09), measured("equal", brightness=0.1), result("unmeasured")]
    outcomes += [measured("dark", "brightness", brightness=0.01), measured("still", "motion", motion=0.0019)]
    page = open_report(outcomes, "--no-thumbnails", "--sample", 3)
    assert bars(page, "skipped") == ["brightness 1 50.0%", "motion 1 50.0%"]
    assert page.locator(".totals b").all_text_contents() == ["999", "2", "0"]
    assert page.locator("figure").count() == 6
    assert not page.locator("figure").first.is_visible()
    page.click("#measurements > summary")
    brightness = page.locator("[data-name=brightness] output")
    page.get_by_label("brightness under").fill("10")
    assert brightness.inner_text() == "drops 0.2%: 2 of 1,000"
    assert page.locator("#dropped span").all_text_contents() == [MARKUP, "dark"]
    assert page.locator("#kept span").all_text_contents()[0] == "equal"
    page.get_by_label("brightness over").fill("59")
    assert brightness.inner_text() == "drops 9.7%: 97 of 1,000"


def test_skip_rules_work_together_and_show_every_clip_that_they_drop(open_report):
    outcomes = [measured(f"dark{n}", brightness=0.01, motion=0.001 if n < 2 else 0.5) for n in range(7)]
    page = open_report([*outcomes, measured("still", motion=0.0019), measured("a"), measured("b")], "--no-thumbnails")
    page.click("#measurements > summary")
    page.get_by_label("brightness under").fill("10")
    page.get_by_label("motion under").fill("14")
    assert page.inner_text("#rule") == "skip: {motion: {under: 0.002}, brightness: {under: 0.1}}"
    assert page.inner_text("#together") == "Together they drop 80.0%: 8 of 10."
    assert (page.locator("#dropped button").count(), page.locator("#kept button").count()) == (8, 2)
