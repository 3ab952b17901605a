from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.campaigns import clipmill, write_jobs
from tests.support.programs import need

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
LOADED = "#review[data-loaded]"  # the stored marks


def in_thread(*call):
    """Playwright keeps an event loop running on this one."""
    with ThreadPoolExecutor() as thread:
        return thread.submit(*call).result()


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

    def open_report(outcomes, *options, name="results.jsonl"):
        results = write_jobs(tmp_path / name, outcomes)
        arguments = ["report", results, "--out", out, "--set", "decode.processes=1", *options]
        in_thread(clipmill, None, *arguments)
        page.goto(out.as_uri())
        page.wait_for_selector(LOADED, state="attached")
        return page

    yield open_report
    page.close()
    assert set(events) == {out.as_uri()}
