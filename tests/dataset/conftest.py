from contextlib import closing
from pathlib import Path

import pytest

from clipmill.dataset.cutting import Cutter, NotCut
from clipmill.storage.local import LocalFile
from clipmill.video.video import Video
from tests.support.packing import labelled, patterned
from tests.support.sets import IDS, TAGS
from tests.support.videos import write_video, x264


@pytest.fixture(scope="session")
def results(tmp_path_factory):
    """Three clips of each of three videos. Their answers and metadata differ in shape."""
    folder, made = tmp_path_factory.mktemp("sources"), []
    for video, tag in enumerate(TAGS):
        path = write_video(folder / f"{video}.mp4", 36, paint=patterned(video), **x264("open-gop=1"))
        for start in (2, 13, 24):
            metadata = [None, {"n": 1}, {"n": "one", "more": [1]}][video]
            made.append(labelled(path, start, start + 9, job_id=IDS[len(made)], tag=tag, metadata=metadata))
    return made


@pytest.fixture(scope="session")
def datasets(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        import datasets

        patch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
        patch.setattr(datasets.config, "HF_UPDATE_DOWNLOAD_COUNTS", False)
        patch.setattr(datasets.config, "HF_DATASETS_CACHE", cache := tmp_path_factory.mktemp("datasets"))
        patch.setattr(datasets.config, "DOWNLOADED_DATASETS_PATH", cache / "downloads")
        yield datasets


@pytest.fixture
def reads(monkeypatch):
    """The job ids of the clips that are read. They are read in this process, which saves starting a decoder."""
    job_ids = []

    async def run(_, result, work):
        job_ids.append(result.job_id)
        if not Path(result.url).exists():
            return NotCut("source_not_found", "it is gone")
        with closing(Video(LocalFile(result.url), 1 << 26)) as video:
            return work(video)

    monkeypatch.setattr(Cutter, "run", run)
    return job_ids
