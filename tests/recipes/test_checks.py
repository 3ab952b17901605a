import json
import math

import pytest

from clipmill.clip import Answer, Token
from clipmill.recipes import Task, load_recipe
from clipmill.recipes.checks import Rejected
from tests.support.scripted import CAPTION, TAG

TASKS = load_recipe("default").tasks
CHINESE = "一名穿黄色连帽衫的女子面对镜头，先抬起双手合在胸前，随后像翻书一样向两侧打开，背景是一面灰色的墙。"
LONG = (
    "A woman in a yellow hoodie stands in the centre of the frame, in front of a grey wall. She raises both hands "
    "to her chest, presses the palms together and opens them like a book. A man in a blue shirt walks in from the "
    "left side of the frame, stops beside her and then leaves on the right side of the frame. The camera is still."
)


def check(task, text, finish="stop", **fields):
    return TASKS[task].kind.check(Answer(text, finish, **fields))


@pytest.mark.parametrize(
    "text",
    [
        CAPTION,
        CHINESE,
        LONG,
        "As an airplane lifts off, " + CAPTION,
        'A sign reads "I cannot help with bags". ' + CAPTION,
        '"I cannot wait" is written in white on a red banner ' + CAPTION,
    ],
)
def test_a_good_caption_passes_unchanged_and_unflagged(text):
    accepted = check("caption", f" {text}\n")
    assert (accepted.value, accepted.flags) == (text, ())


def test_only_a_code_fence_is_cleaned_up():
    assert check("tag", f"```json\n{json.dumps(TAG)}\n```").value == TAG
    with pytest.raises(Rejected, match="not JSON"):
        check("tag", f"Here it is: {json.dumps(TAG)}")


@pytest.mark.parametrize(("finish", "says"), [("length", "cut off"), ("abort", "ended by the engine")])
def test_an_answer_that_the_model_did_not_end_is_rejected_however_good(finish, says):
    with pytest.raises(Rejected, match=says):
        check("tag", json.dumps(TAG), finish)


@pytest.mark.parametrize(
    ("text", "says"),
    [
        (" \n", "empty"),
        ("```\n```", "empty"),
        ("...", "no words"),
        ("I’m sorry, but this video is not something that I am able to describe for you.", "refusal"),
        ("**I'm sorry, but that is not possible.**", "refusal"),
        ("This video contains explicit content, so I cannot provide a description of it.", "refusal"),
        ("该视频含有敏感内容，我无法描述。", "refusal"),
        ("抱歉，我无法描述这个视频。", "refusal"),
        ("The cat sits on the mat. " * 6, "loops"),
        ("一只猫坐在垫子上，" * 8, "loops"),
        (LONG + CHINESE + CAPTION + " and then it turns," * 16, "loops"),
    ],
)
def test_a_bad_caption_is_rejected(text, says):
    with pytest.raises(Rejected, match=says):
        check("caption", text)


@pytest.mark.parametrize(
    ("text", "flag"),
    [
        ("A cat.", "short_answer"),
        ("一只猫。", "short_answer"),
        (f"{CAPTION} It stops. {CAPTION}", "repetitive_answer"),
        (f"{CHINESE}她停了下来。{CHINESE}", "repetitive_answer"),
    ],
)
def test_a_doubtful_caption_is_flagged(text, flag):
    assert check("caption", text).flags == (flag,)


def tag(category, **sub_tags):
    return json.dumps({"primary_category": category, "sub_tags": sub_tags})


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ('{"primary_category": "hu', "not JSON"),
        ('{"primary_category": "ego", "primary_category": "robot"}', "'primary_category' appears twice"),
        ("[]", "no primary_category"),
        (tag("hu"), "no primary_category"),
        (tag(["robot"]), "no primary_category"),
        (tag("robot", scenes="kitchen"), '"actions" is a required property'),
        (tag("robot", scenes="kitchen", actions="lifts", age="3"), "'age' was unexpected"),
        (tag("robot", scenes="kitchen", actions=" "), "blank"),
        (tag("robot", scenes="kitchen", actions="\ud800"), "surrogate"),
        (tag("robot", scenes="kitchen", actions="lifts a cup, " * 30), "loops"),
        (tag("robot", scenes="kitchen", actions="I'm sorry, I cannot describe this video."), "refusal"),
        (tag("physics", physics_principles=[]), "physics_principles"),
        (tag("physics", physics_principles=["Magic"]), "physics_principles"),
    ],
)
def test_a_bad_tag_is_rejected_and_never_repaired(text, says):
    with pytest.raises(Rejected, match=says):
        check("tag", text)


def test_a_sub_tag_that_copies_its_description_is_flagged():
    assert check("tag", tag("robot", scenes="The kind of place", actions="lifts")).flags == ("copied_prompt",)
    assert check("tag", tag("robot", scenes="the kitchen of a flat", actions="lifts")).flags == ()


def test_a_list_loops_when_its_sentences_repeat_but_not_when_its_labels_do():
    task = Task(prompt="?", schema={"type": "array"})
    assert task.kind.check(Answer(json.dumps(["walk"] * 50), "stop")).flags == ()
    with pytest.raises(Rejected, match="loops"):
        task.kind.check(Answer(json.dumps(["a man walks to the door"] * 50), "stop"))


def with_tokens(*pieces):
    tokens = tuple(Token(text, math.log(probability)) for text, probability in pieces)
    return Answer("".join(token.text for token in tokens), "stop", tokens=tokens)


@pytest.mark.parametrize(
    ("names", "spelling", "expected"),
    [
        (["robot", "ego"], [('"ro', 0.5), ("bot", 0.8), ('"', 0.1)], 0.4),
        (["robot", "robot arm"], [('"', 0.1), ("robot", 0.8), ('"', 0.5)], 0.4),
        (["猫", "狗"], [('"', 0.1), ("", 0.5), ("猫", 0.8), ('"', 0.1)], 0.4),
    ],
)
def test_confidence_is_the_probability_of_the_tokens_that_spell_the_category(names, spelling, expected):
    task = Task(prompt="?", categories=dict.fromkeys(names, "it"))
    answer = with_tokens(('{"primary_category": ', 0.3), *spelling, (', "sub_tags": {}}', 0.3))
    assert task.kind.check(answer).confidence == pytest.approx(expected)


def test_without_token_probabilities_there_is_no_confidence():
    assert check("tag", json.dumps(TAG)).confidence is None
