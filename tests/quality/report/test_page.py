"""The page in a real Chromium."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.campaigns import clipmill, result, write_jobs
from tests.support.programs import need
from tests.support.videos import write_video

MARKUP = "</script></title><img src=x onerror=alert(1)>\"'><script>alert(2)</script> {{ 7 * 7 }} &amp; 红色的杯子"
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=need("chromium"), args=[*QUIET, "--disable-gpu"], timeout=240_000)


@pytest.fixture
def open_report(browser, tmp_path):
    """Every page must load without an error, a dialog or a request for anything else."""
    page, events = browser.new_page(), []
    page.set_default_timeout(120_000)
    page.on("request", lambda request: request.url.startswith("data:") or events.append(request.url))
    for event in ("console", "pageerror", "dialog"):
        page.on(event, lambda what: events.append(what))
    out = tmp_path / "report.html"

    def open_report(outcomes, *options):
        results = write_jobs(tmp_path / "results.jsonl", outcomes)
        arguments = ["report", results, "--out", out, "--set", "decode.processes=1", *options]
        with ThreadPoolExecutor() as thread:  # Playwright keeps an event loop running on this one
            thread.submit(clipmill, None, *arguments).result()
        page.goto(out.as_uri())
        return page

    yield open_report
    page.close()
    assert events == [out.as_uri()]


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


def test_no_results_make_a_page_that_says_so(open_report):
    assert open_report([]).get_by_text("There are no results or failures yet.").is_visible()
