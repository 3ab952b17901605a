from clipmill import Job
from clipmill.video.shots import Found, Shot, shot_jobs

FOUND = Found([Shot(10, 69, "pan_left"), Shot(80, 199)], {"kept": 6.0})


def test_a_shot_keeps_all_of_its_videos_job_but_the_range_and_id():
    video = Job(url="a.mp4", start_seconds=0.3, tasks=["tag"], recipe="economy", job_id="a", metadata={"by": [1]})
    (first, second), seconds = shot_jobs(video, FOUND)
    metadata = {"by": [1], "shot": 0, "camera_motion": "pan_left"}
    same = {"url": "a.mp4", "tasks": ["tag"], "recipe": "economy"}
    assert first == Job(**same, start_frame=10, end_frame=69, job_id="a-10-69", metadata=metadata)
    assert (second.id, second.metadata, seconds) == ("a-80-199", {"by": [1], "shot": 1}, {"kept": 6.0})


def test_without_an_id_a_shot_has_the_default_id_of_its_clip():
    (first, _), _ = shot_jobs(Job(url="a.mp4"), FOUND)
    assert first.id == Job(url="a.mp4", start_frame=10, end_frame=69).id


def test_the_longest_ids_stay_distinct():
    ids = {job.id for last in "ab" for job in shot_jobs(Job(url="a.mp4", job_id="x" * 1023 + last), FOUND)[0]}
    assert len(ids) == 4


def test_the_videos_own_metadata_is_never_overwritten():
    (_, second), _ = shot_jobs(
        Job(url="a.mp4", metadata={"shot": "7b", "video_shot": 1, "camera_motion": "dolly"}), FOUND
    )
    assert second.metadata == {"shot": 1, "video_shot": "7b", "video_video_shot": 1, "video_camera_motion": "dolly"}
