"""The checks on events, and the joining of their windows."""

import itertools
import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

from clipmill.clip import Answer, Clip
from clipmill.recipes import Task
from clipmill.recipes.checks import Accepted, Rejected
from clipmill.recipes.kinds.events import wording
from clipmill.recipes.kinds.kind import Part
from tests.support.timed import spans, timed


def clip_of(duration=10, count=20):
    seconds = tuple(np.linspace(0, duration - 0.1, count).tolist())
    return Clip(np.zeros((count, 1, 1, 3), np.uint8), tuple(range(count)), seconds, 0, 99, duration, "key")


def kind_of(**options):
    return Task(prompt="List the steps.", events=options).kind


def accepted(events, clip=None, **options):
    kind = kind_of(**options)
    return kind.fit(kind.check(Answer(json.dumps(timed(*events)), "stop")), clip or clip_of()).value


async def joined(*windows, **options):
    parts = [Part(10 * n, 10 * n + 10, Accepted(timed(*events)), 0.5) for n, events in enumerate(windows)]
    return spans((await kind_of(**options).join(None, parts, complete=True)).value)


@pytest.mark.parametrize(
    ("events", "options", "reason"),
    [
        ([(9, 3, "a")], {}, "from 9 to 3 s, which does not end after it starts"),
        ([(3, 3, "a")], {}, "does not end after it starts"),
        ([(-1, 3, "a")], {}, "starts before the clip"),
        ([(50, 400, "a")], {}, "from 50 to 400 s, outside the clip of 10 s"),
        ([(0, 10**400, "a")], {}, "outside the clip"),
        ([(10, 10.2, "a")], {}, "outside the clip"),
        ([(2, 10.5, "a")], {}, "outside the clip"),
        ([(4, 6, "a"), (1, 3, "b")], {}, "out of order"),
        ([(1, 2, "a"), (1, 2, "a")], {}, "same event twice"),
        ([(1, 2, " ")], {}, "without a text"),
        ([(1, 2, "I cannot see any video.")], {}, "refusal"),
        ([("0:01", 2, "a")], {}, "off the schema"),
        ([(1, 2, "jump")], {"choices": ["walk", "run"]}, "off the schema"),
        ([], {"cover": True}, "off the schema"),
        ([(1, 10, "a")], {"cover": True}, "gap or an overlap from 0 to 1 s"),
        ([(0, 9, "a")], {"cover": True}, "gap or an overlap from 9 to 10 s"),
        ([(0, 4, "a"), (5, 10, "b")], {"cover": True}, "gap or an overlap from 4 to 5 s"),
        ([(0, 6, "a"), (5, 10, "b")], {"cover": True}, "gap or an overlap from 5 to 6 s"),
        ([(0, 5.5, "a"), (5, 5.1, "b"), (5.1, 10, "c")], {"cover": True}, "inside its neighbours"),
    ],
)
def test_an_answer_with_impossible_times_is_rejected(events, options, reason):
    with pytest.raises(Rejected, match=reason):
        accepted(events, **options)


def test_events_may_overlap_or_be_none_and_a_small_overshoot_is_clamped():
    assert accepted([]) == []
    assert spans(accepted([(1, 6, "a"), (1, 2, "b"), (5, 10.49, "c")])) == [(1, 6, "a"), (1, 2, "b"), (5, 10, "c")]


@pytest.mark.parametrize(
    ("text", "flags"),
    [("The video starts at 0 and ends at 10 seconds.", ("copied_prompt",)), ("The video starts.", ())],
)
def test_an_event_that_only_repeats_the_prompt_is_flagged(text, flags):
    assert kind_of().fit(Accepted(timed((0, 10, text))), clip_of()).flags == flags


def test_cover_closes_what_fits_between_two_frames():
    steps = accepted([(0.2, 3, "a"), (3.5, 7.2, "b"), (7, 9.9, "c")], cover=True)
    assert spans(steps) == [(0, 3.25, "a"), (3.25, 7.1, "b"), (7.1, 10, "c")]


def test_the_model_is_told_the_length_which_the_budget_has_paid_for():
    kind = kind_of(choices=["走", "run"])
    request = kind.request(kind.text, clip_of(3599.993))
    assert request.text.endswith("The video starts at 0 and ends at 3599.99 seconds.")
    assert ('["走", "run"]' in request.text, len(request.text) <= len(kind.text)) == (True, True)
    assert request.json_schema["items"]["properties"]["text"]["enum"] == ["走", "run"]


@pytest.mark.parametrize(
    ("one", "other", "same"),
    [
        ("Picks up the cup.", "continues picking up a cup", True),
        ("The man is running", "A man runs", True),
        ("closes the boxes", "keeps closing the box", True),
        ("presses it", "press it", True),
        ("机器人正在倒水。", "机器人继续倒水", True),
        ("opens the door", "closes the door", False),
        ("picks up the red cup", "picks up the blue cup", False),
        ("picks up the cup", "picks up the second cup", False),
        ("puts the cup on the plate", "puts the plate on the cup", False),
        ("step 1", "step 11", False),
        ("picks up part A", "picks up part B", False),
    ],
)
def test_only_the_same_words_say_the_same(one, other, same):
    assert (wording(one) == wording(other)) == same


async def test_an_event_that_edges_cut_becomes_one():
    windows = [(1, 2, "a"), (6, 9.6, "Pours the tea.")], [(0.4, 10, "pouring tea")], [(0, 3, "pours tea"), (3, 4, "a")]
    assert await joined(*windows) == [(1, 2, "a"), (6, 23, "Pours the tea."), (23, 24, "a")]
    overlapping = [(2, 10, "walks"), (8, 10, "waves")], [(0, 1, "waves"), (0, 5, "walks")]
    assert await joined(*overlapping) == [(2, 15, "walks"), (8, 11, "waves")]


@pytest.mark.parametrize(
    ("windows", "options"),
    [
        (([(5, 10, "opens the door")], [(0, 5, "closes the door")]), {}),
        (([(5, 9, "waves")], [(0, 5, "waves")]), {}),
        (([(5, 10, "waves")], [(1, 5, "waves")]), {}),
        (([(5, 10, "waves")], [], [(0, 5, "waves")]), {}),
        (([(0, 5, "waves"), (5, 10, "waves")], []), {}),
        (([(5, 10, "open")], [(0, 5, "opened")]), {"choices": ["open", "opened"]}),
        (([(0, 9.8, "walks"), (9.8, 10, "stops")], [(0, 10, "walks")]), {"cover": True}),
    ],
)
async def test_distinct_events_stay_apart(windows, options):
    shifted = [(10 * n + start, 10 * n + end, text) for n, its in enumerate(windows) for start, end, text in its]
    assert await joined(*windows, **options) == shifted


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.integers(60, 1800), st.text("xy", min_size=1, max_size=4)), min_size=2, max_size=6))
async def test_cover_holds_over_the_whole_clip_at_any_frame_rate(windows):
    edges, parts = [frames * 1001 / 30000 for frames in itertools.accumulate([0, *(n for n, _ in windows)])], []
    for (start, end), (_, texts) in zip(itertools.pairwise(edges), windows, strict=True):
        cuts = itertools.pairwise(np.linspace(0, end - start, len(texts) + 1).round(2).tolist())
        events = [(*cut, text) for cut, text in zip(cuts, texts, strict=True)]
        parts.append(Part(start, end, Accepted(accepted(events, clip_of(end - start), cover=True)), 1))
    steps = spans((await kind_of(cover=True).join(None, parts, complete=True)).value)
    assert [0, *(end for _, end, _ in steps)] == [*(start for start, _, _ in steps), round(edges[-1], 3)]
    merged = sum(one[-1] == other[0] for (_, one), (_, other) in itertools.pairwise(windows))
    assert len(steps) == sum(len(texts) for _, texts in windows) - merged


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"events": {"cover": True}, "verify": {"unsupported": "drop"}}, "would leave a gap in `cover`; give `flag`"),
        ({"events": {}, "verify": {"unsupported": "rewrite"}}, "events are not rewritten"),
        ({"events": {}, "video": False}, "remove `video: false`"),
        ({"events": {}, "schema": {}}, "give `schema` or `events`, not both"),
        ({"events": {"choices": [True]}}, "put it in quotes"),
        ({"events": {"cover": True}, "given": "steps"}, "takes no `cover` or `choices`"),
    ],
)
def test_keys_that_contradict_each_other_are_refused(keys, cause):
    with pytest.raises(ValidationError, match=cause):
        Task(prompt="List the steps.", **keys)
