import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from clipmill.clip import Token
from clipmill.recipes.claims import LONGEST_CLAIM_BYTES, sentences, support, without


@pytest.mark.parametrize(
    "text",
    [
        "a man walks. |he sits down. |then leaves",
        'Dr. Lee lifts 3.5 kg, e.g. rice. |A sign reads "Stop. Go back!" |He runs.',
        "一个人在走路。|他说：“你好。再见！”|然后坐下！|狗叫了吗？",
        "A dog runs. |一只猫坐着。|It ends.",
        "The band plays rock 'n roll on a stage. |A crowd claps. |The singers' hats are red.",
        "They dance to rock 'n' roll. |A crowd claps. |A man is jumpin' high.",
        "Cars of the '90s pass. |A boy waves at 'em. |The girls' hats fly.",
        "He drives to the ‘burbs. |It rains. |The kids’ bikes are wet.",
        "A sign reads 'Stop. Wet floor' above a door. |It says 'no. go back' too. |He goes.",
        'A 12" pizza lies there. |A sign says "Stop. Gate 5" in red. |He has a 14" pan.',
        "牌子上写着『小心！地滑』，一个孩子跑过。|他笑了。",
        "屏幕显示【注意！危险】的字样。|他说『走吧。』|她笑了。",
        "墙上挂着写有“小心！”的牌子。|他喊“快跑！”，然后离开。",
        "看板に「危険！入るな。」と書かれている。|「止まれ！」|その男が立ち止まる。",
        "One paragraph.\r\n\r\n|Another.",
    ],
)
def test_sentences(text):
    assert sentences(text.replace("|", "")) == [part.strip() for part in text.split("|")]


def test_list_marks_and_rules_are_no_claims():
    assert sentences("1. A bird flies.\n2. It lands.\n\n---\n\n- a dog\n- a cat") == [
        "A bird flies.", "It lands.", "a dog", "a cat",
    ]  # fmt: skip


@pytest.mark.parametrize(
    ("clause", "end"), [("a dog runs past the gate, ", ","), ("一只狗跑过大门，", "，"), ("狗", "狗")]
)
def test_an_endless_sentence_is_cut_between_clauses(clause, end):
    claims = sentences(clause * 300)
    assert all(len(claim.encode()) <= LONGEST_CLAIM_BYTES and claim.endswith(end) for claim in claims)
    assert sum(claim.count(clause.strip()) for claim in claims) == 300


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from([*"ab人é😀 \n\r\t.。!?\"“”()'…-", "A dog. ", "Dr. ", "\n\n", "x" * 400])).map("".join))
def test_no_word_escapes_being_checked(text):
    claims = sentences(text)
    assert all(claim in text for claim in claims)
    assert [*filter(str.isalpha, "".join(claims))] == [*filter(str.isalpha, text)]
    assert without(text, claims) == ""


@pytest.mark.parametrize(
    ("text", "left"),
    [
        ("A dog runs. It flies. It sits.", "A dog runs. It sits."),
        ("It flies. A dog runs. It flies.", "A dog runs."),
        ("狗在跑。它在飞。它坐下。", "狗在跑。它坐下。"),
        ("A dog runs. It flies.\n\nIt sits.", "A dog runs.\n\nIt sits."),
        ("A dog runs.\n\nIt flies.\n\nIt sits.", "A dog runs.\n\nIt sits."),
        ("- A dog runs.\n- It flies.\n- It sits.", "- A dog runs.\n- It sits."),
    ],
)
def test_dropping_keeps_the_rest_as_it_was(text, left):
    assert without(text, {"It flies.", "它在飞。"}) == left


@pytest.mark.parametrize(
    ("shares", "expected"),
    [
        ({"Yes": 0.3, " yes": 0.1, "No": 0.05, "▁NO": 0.05, "The": 0.5}, 0.8),
        ({"是": 0.2, "不": 0.6, "这": 0.2}, 0.25),
        ({"Yes": 0.75}, 0.75),
        ({"The": 0.5, "No": 0.03, "It": 0.01}, 0.25),
        ({"Yesterday": 0.5, "Nothing": 0.5}, None),
        ({}, None),
    ],
)
def test_support(shares, expected):
    assert support([Token(word, math.log(share)) for word, share in shares.items()]) == pytest.approx(expected)
