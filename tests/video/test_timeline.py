from fractions import Fraction
from itertools import accumulate, pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from clipmill.clip import Span
from clipmill.errors import Code, JobError
from clipmill.video.timeline import Timeline, choose, cut, mend_times, split

TEN_SECONDS = Timeline(0, range(301), Fraction(1, 30), ends_video=True)
timelines = st.lists(st.integers(1, 500), min_size=1, max_size=80).map(
    lambda gaps: Timeline(7, list(accumulate(gaps, initial=100)), Fraction(1, 1000))
)


@pytest.mark.parametrize(
    ("span", "expected"),
    [
        (Span(), (0, 299, False)),
        (Span(10, 10), (10, 10, False)),
        (Span(end_frame=299), (0, 299, False)),
        (Span(290, 300), (290, 299, True)),
        (Span(290, 329), (290, 299, True)),
        (Span(start_seconds=1, end_seconds=2), (30, 59, False)),
        (Span(start_seconds=0.1, end_seconds=0.7), (3, 20, False)),
        (Span(start_seconds=1.01, end_seconds=1.02), (30, 30, False)),
        (Span(start_seconds=9.99), (299, 299, False)),
        (Span(end_seconds=10), (0, 299, False)),
        (Span(end_seconds=11), (0, 299, True)),
    ],
)
def test_an_end_frame_is_inclusive_an_end_time_is_not_and_one_second_too_far_is_clamped(span, expected):
    frames, clamped = cut(TEN_SECONDS, span)
    assert (frames.first, frames.last, clamped) == expected


@pytest.mark.parametrize(
    "span",
    [Span(300), Span(300, 305), Span(0, 330), Span(2**53), Span(start_seconds=10), Span(end_seconds=11.1),
     Span(start_seconds=1e308)],
)  # fmt: skip
def test_a_range_further_out_is_refused_with_the_videos_length(span):
    with pytest.raises(JobError, match=r"frames 0 to 299 in 10\.000 s") as caught:
        cut(TEN_SECONDS, span)
    assert caught.value.code is Code.RANGE_OUTSIDE_VIDEO


def test_frames_are_spread_over_time_not_over_frame_numbers():
    burst_then_slow = Timeline(0, [*range(0, 1000, 10), *range(1000, 4001, 500)], Fraction(1, 1000))
    assert [burst_then_slow.seconds(number) for number in choose(burst_then_slow, 4)] == [0, 1, 2.5, 3.5]


@settings(deadline=None, derandomize=True)
@given(timelines, st.integers(1, 100))
def test_chosen_frames_are_distinct_inside_the_span_and_no_more_than_asked(timeline, count):
    chosen = choose(timeline, count)
    assert 0 < len(chosen) <= count
    assert count == 1 or (chosen[0], chosen[-1]) == (timeline.first, timeline.last)
    assert all(a < b for a, b in pairwise([timeline.first - 1, *chosen, timeline.last + 1]))


@given(st.integers(1, 300))
@settings(deadline=None, derandomize=True)
def test_a_steady_rate_gives_every_frame_asked_for(count):
    assert len(choose(TEN_SECONDS, count)) == count


@settings(deadline=None, derandomize=True)
@given(timelines, st.integers(2, 100))
def test_windows_tile_the_span(timeline, count):
    windows = split(timeline, count)
    assert [n for w in windows for n in range(w.start_frame, w.end_frame + 1)] == list(range(7, timeline.last + 1))
    assert all(window.start_seconds < window.end_seconds for window in windows)


@pytest.mark.parametrize(
    ("stamps", "expected"),
    [
        ([None, None, None], [0, 10, 20]),
        ([0, 0, 0], [0, 10, 20]),
        ([50, 80, 60, 70], [0, 10, 20, 30]),
        ([0, 10, 10, 30, 40], [0, 10, 11, 30, 40]),
        ([0, 10, 20, 0, 10], [0, 10, 20, 30, 40]),
        ([0, 10, 5000, 5010], [0, 10, 20, 30]),
        ([0, 10, None, 300], [0, 10, 20, 300]),
    ],
)
def test_times_that_make_no_sense_are_mended(stamps, expected):
    assert mend_times(stamps, usual=10, longest=1000) == expected


@settings(deadline=None, derandomize=True)
@given(st.lists(st.none() | st.integers(-100, 3000), min_size=1))
def test_mended_times_always_rise_from_zero(stamps):
    ticks = mend_times(stamps, usual=10, longest=1000)
    assert (len(ticks), ticks[0]) == (len(stamps), 0)
    assert all(a < b for a, b in pairwise(ticks))
