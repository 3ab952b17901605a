"""A whole review, in Chromium and in Firefox."""

import json
import time

import numpy as np
import pytest

from tests.quality.outcomes import verified
from tests.quality.report.conftest import LOADED, in_thread
from tests.support.campaigns import clipmill, write_jobs
from tests.support.programs import need
from tests.support.videos import number_of, write_video

PICTURE = """(() => {
  const video = document.querySelector(".current video"), canvas = new OffscreenCanvas(64, 64).getContext("2d");
  if (video.seeking || video.readyState < 2) return null;
  canvas.drawImage(video, 0, 0);
  return [...canvas.getImageData(0, 0, 64, 64).data];
})()"""


class Chromium:
    def __init__(self, page, folder):
        self.open, self.reload, self.evaluate = page.goto, page.reload, page.evaluate
        self.press = lambda *keys: [page.keyboard.press(key) for key in keys]
        self._page, self._folder = page, folder

    def download(self, name):
        with self._page.expect_download() as started:
            self._page.click(f"#{name}")
        started.value.save_as(self._folder / f"{name}.jsonl")


class Firefox:
    def __init__(self, driver):
        self.open, self.reload = driver.get, driver.refresh
        self.evaluate = lambda script: driver.execute_script(f"return {script}")
        self.download = lambda name: driver.find_element("id", name).click()
        self._driver = driver

    def press(self, *keys):
        from selenium.webdriver import ActionChains, Keys

        named = {"ArrowRight": Keys.RIGHT, "ArrowLeft": Keys.LEFT}
        actions = ActionChains(self._driver)
        for key in keys:
            (actions.key_down if key.startswith("Shift+") else actions.key_up)(Keys.SHIFT)
            actions.send_keys(named.get(key.removeprefix("Shift+"), key))
        actions.key_up(Keys.SHIFT).perform()


@pytest.fixture
def chromium(browser, tmp_path):
    with browser.new_page() as page:
        page.set_default_timeout(120_000)
        yield Chromium(page, tmp_path)


@pytest.fixture
def firefox(tmp_path, monkeypatch):
    webdriver = pytest.importorskip("selenium.webdriver")
    for name in ("SE_OFFLINE", "SE_AVOID_STATS"):
        monkeypatch.setenv(name, "true")
    monkeypatch.setenv("no_proxy", "localhost,127.0.0.1")
    options = webdriver.FirefoxOptions()
    options.binary_location = need("firefox-esr")
    options.add_argument("-headless")
    offline = {"network.dns.disabled": True, "network.proxy.type": 0, "toolkit.telemetry.enabled": False}
    for name, value in (offline | {"browser.download.folderList": 2, "browser.download.dir": str(tmp_path)}).items():
        options.set_preference(name, value)
    with webdriver.Firefox(options, webdriver.FirefoxService(need("geckodriver"))) as driver:
        yield Firefox(driver)


def eventually(look):
    deadline = time.monotonic() + 90
    while not (seen := look()):
        assert time.monotonic() < deadline
        time.sleep(0.1)
    return seen


@pytest.mark.slow
@pytest.mark.parametrize("name", ["chromium", "firefox"])
def test_play_mark_reload_download_and_score(name, request, tmp_path):
    clip = {"url": str(write_video(tmp_path / "a.mp4", 45)), "start_frame": 5, "end_frame": 34}
    outcomes = [verified(job_id, {"A cup.": 0.9, "A dog.": 0.2}, **clip) for job_id in "ab"]
    labels, out = write_jobs(tmp_path / "labels.jsonl", outcomes), tmp_path / "report.html"
    in_thread(clipmill, None, "report", labels, "--out", out, "--set", "decode.processes=1")
    page = request.getfixturevalue(name)

    def shows(frame):
        pixels = page.evaluate(PICTURE)
        return pixels and number_of(np.array(pixels, np.uint8).reshape(64, 64, 4)[..., :3]) == frame

    page.open(out.as_uri())
    page.press("j")
    video = "document.querySelector('.current video')"
    eventually(lambda: page.evaluate(f"{video}.loop && !{video}.paused && {video}.currentTime > 0"))
    page.press(" ")
    assert page.evaluate(f"{video}.paused")
    page.evaluate(f"{video}.currentTime = 0")
    for key, frame in [("Shift+ArrowRight", 7), ("Shift+ArrowRight", 22), ("ArrowRight", 23), ("ArrowLeft", 22)]:
        page.press(key)
        eventually(lambda frame=frame: shows(frame))
    assert page.evaluate("document.querySelector('.current output.seen').value") == "0.57 s, frame 22"

    page.press("2", "j", "r", "r", "r")
    page.reload()
    eventually(lambda: page.evaluate(f"document.querySelector('{LOADED}') !== null"))
    assert page.evaluate("document.querySelector('.false').textContent") == "A dog."
    assert "caption: 2 of 2 reviewed. That is all of them, and 1 is wrong" in page.evaluate("document.body.textContent")
    page.download("references")
    references = tmp_path / "references.jsonl"
    eventually(lambda: references.exists() and references.stat().st_size)
    scored = json.loads(clipmill(None, "eval", "score", references, labels, "--estimate", "--json").stdout)
    assert {task: of["wrong_share"] for task, of in scored["estimates"].items()} == {"caption": 0.5, "tag": 0}
    assert scored["mistakes"][0]["false_sentences"] == ["A dog."]
