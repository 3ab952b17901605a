"""The page in a real Chromium."""

from tests.quality.outcomes import MARKUP, measured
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
    assert page.locator(".answer .text").first.inner_text() == MARKUP
    assert page.locator("h3").first.inner_text() == MARKUP
    assert page.locator("blockquote").inner_text() == MARKUP
    assert page.locator("script").count() == 1
    assert page.locator("#cards img, aside img").count() == 0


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


def test_frames_show_and_enlarge_and_a_missing_video_leaves_a_placeholder(open_report, tmp_path):
    url = str(write_video(tmp_path / "a.mp4"))
    signed = "s3://clips/b.mp4?X-Amz-Signature=secret"
    outcomes = [result("a", url=url, end_frame=29), result("u", "unsafe", url=url, end_frame=29)]
    page = open_report([*outcomes, result("b", url=signed, metadata={"from": signed})])
    looks = page.locator(".strip img").evaluate_all("all => all.map(i => [i.naturalWidth, getComputedStyle(i).filter])")
    assert looks == [[400, "none"]] * 2 + [[400, "blur(14px)"]] * 2
    assert "no store serves s3://" in page.inner_text(".card .placeholder")
    assert "secret" not in page.content()
    page.locator(".strip button").first.click()
    page.keyboard.press("ArrowRight")
    assert page.inner_text("#viewer").startswith("Frame 22 at 0.73 s")
    page.keyboard.press("Escape")
    assert not page.is_visible("#viewer")


def test_a_clip_beside_a_threshold_shows_a_frame_and_stays_blurred_if_unsafe(open_report, tmp_path):
    clip = {"url": str(write_video(tmp_path / "a.mp4")), "end_frame": 29}
    unsafe = measured("u") | clip | {"tag": {"primary_category": "unsafe"}}
    page = open_report([measured("dark", "brightness", brightness=0.01) | clip, unsafe])
    page.click("#measurements > summary")
    page.get_by_label("Threshold of brightness").fill("10")
    assert page.locator("#dropped img").evaluate("i => getComputedStyle(i).filter") == "none"
    assert page.locator("#kept img").evaluate("i => getComputedStyle(i).filter") == "blur(14px)"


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
    page.get_by_label("Threshold of brightness").fill("10")
    assert page.inner_text(".chosen output") == "drops 0.2%: 2 of 1,000"
    assert page.locator("#dropped span").all_text_contents() == [MARKUP, "dark"]
    assert page.locator("#kept span").all_text_contents()[0] == "equal"
    page.get_by_label("Which side of brightness").select_option("over")
    assert page.inner_text(".chosen output") == "drops 99.7%: 997 of 1,000"
    page.get_by_label("Threshold of motion").fill("14")
    assert page.inner_text("#rule") == "skip: {motion: {under: 0.002}}"
    assert page.locator("#dropped span").all_text_contents() == ["still"]
