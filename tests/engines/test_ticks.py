from hypothesis import given
from hypothesis import strategies as st

from clipmill.engines.openvino.ticks import spread_over_time
from tests.engines.contract import make_clip


@given(st.lists(st.floats(0, 20000), min_size=1, max_size=9, unique=True).map(sorted))
def test_every_frame_has_a_place_of_its_own_near_its_time(seconds):
    clip = make_clip(seconds, 16, 16)
    video = spread_over_time(clip)
    assert (video.pixels[video.indices] == clip.pixels).all()
    assert len(video.pixels) <= 33 * len(seconds) + 1
    for earlier, (index, time) in enumerate(zip(video.indices, seconds, strict=True)):
        assert abs(index - time * video.fps) <= 0.51 + earlier
