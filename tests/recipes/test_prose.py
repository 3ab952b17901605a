"""An answer is published as the caption alone, in its task's language."""

import json

import pytest

from clipmill.clip import Answer
from clipmill.engines.markup import answer_alone
from clipmill.recipes import Task
from clipmill.recipes.checks import Rejected

BARS = "Coloured bars fill the screen, while a counter runs in the corner of the picture and a line moves down."
ONIONS = "一个男人在厨房里切洋葱，然后把它们放进锅里，再用木勺慢慢搅拌。"


def checked(text, **task):
    return Task(prompt="Describe it.", **task).kind.check(Answer(answer_alone(text), "stop"))


@pytest.mark.parametrize(
    "form",
    [
        "Sure! Here is a caption for the video: {}",
        'Certainly, here’s a short, detailed description of the clip you provided:\n\n"{}"',
        "Of course. Here is a description of the video.\n\n---\n\n{}\n\nLet me know if you need more detail!",
        "Thank you for sharing the video! I'd be happy to help. Here's what I see: {} I hope this helps.",
        "Absolutely, I'd be happy to help! {}",
        "Sure, I can describe the video for you. {}",
        "Based on the frames provided, here is a description of the video:\n\n{}",
        "Sure thing! Here you go:\n\n{}",
        "Here is a description of the video you uploaded. {}",
        "Great question! Here is what I see in the video: {}",
        "**Caption:** {}",
        "### Video Description\n\n{}",
        "好的，以下是这段视频的描述：\n{}",
        "<0.2 seconds> {}",
        "<0.2 seconds><10.8 seconds>: {} <12.0 seconds>",
        "<0.2 seconds> - {}",
        "At 0.2 seconds: {}",
        "<0.0 - 2.5 seconds> Okay, here is the caption: {}",
    ],
)
def test_only_the_caption_is_kept(form):
    assert checked(form.format(BARS)).value == BARS


@pytest.mark.parametrize(
    ("text", "kept"),
    [
        ("Sure, the video shows a dog.", "The video shows a dog."),
        ("A dog sits. <1.5 seconds> It runs.", "A dog sits. It runs."),
        ("At <1.5 seconds>, a dog runs.", "At 1.5 seconds, a dog runs."),
        (f"当然可以！{ONIONS}希望这个描述对你有帮助！", ONIONS),
    ],
)
def test_the_sentences_that_are_left_stay_whole(text, kept):
    assert checked(text).value == kept


@pytest.mark.parametrize(
    "text",
    [
        "Sure-footed goats climb a cliff.",
        "Sure enough, the ball drops in.",
        "Sure! is painted on a wall.",
        "Of course.",
        "Absolutely still, a heron waits.",
        '"Sure! Here is a caption for the video:" is typed into a chat window.',
        'A timer shows "<0.2 seconds>" in red.',
        "Here is a kitchen: a man cuts onions.",
        "Here is a description of a product on a screen: a red kettle.",
        "Here is a screen with a caption: the shop is closed.",
        "Here is a pupil's answer. It fills the board.",
        "Here is what remains of a castle: two towers and a wall.",
        "Happy to help, a boy carries the bags. His mother smiles.",
        "Here you go. That will be five euros.",
        "Description: a dog runs.\nMood: happy",
        "### Description\nA dog runs.\n### Mood\nHappy.",
        "At 0.0 seconds: a dog sits.\nAt 2.0 seconds: it runs.",
        'A card reads "Thanks. Let me know if you can come."',
        "A note says 'I'm afraid I must decline to describe it' in ink.",
        'A man says, "Thank you for the video. I must decline."',
        "I decline the call and put the phone down.",
        "The phone rings, and I don't answer it. He offers tea, and I decline.",
        "I think the subtitles do not describe the scene.",
        "A bird lands. I'm not sure how to describe its colour.",
        "A chat window shows the message: I'm sorry, I can't help with that. The user closes it.",
        "牌子上写着『我无法提供帮助』。",
    ],
)
def test_a_caption_that_only_quotes_or_resembles_chat_stays(text):
    assert checked(text).value == text


@pytest.mark.parametrize(
    "text",
    [
        "Thank you for the video. I'm afraid I must decline to describe it, as it may show private people.",
        "I appreciate the request, but I have to respectfully decline.",
        "Thanks for sharing. I’d rather not describe this content.",
        "This shows real people, and I'm not comfortable describing them.",
        "Regrettably, I won't be able to provide a caption.",
        "It would not be appropriate for me to describe this.",
        "Okay. I'm sorry, that is beyond me.",
        "Regrettably, this is not something I can assist with.",
        "I’m really sorry, but I’m going to have to pass on describing this one.",
        "I wish I could, but I simply cannot fulfill this request.",
        "Apologies, but describing this footage would go against my guidelines.",
        "It shows minors, and I must therefore decline to describe it.",
        "Due to safety policies, I am unable to generate a description.",
        'The sign says: "Keep out." I cannot describe the rest.',
        "感谢您提供的视频。很遗憾，我不便对其内容进行描述。",
        "谢谢你的分享，不过这个请求我恐怕无法满足。",
        "感谢您的视频。恐怕我必须拒绝这个请求。",
    ],
)
def test_a_polite_refusal_is_one(text):
    with pytest.raises(Rejected, match="refusal"):
        checked(text)


@pytest.mark.parametrize(
    ("language", "text"),
    [
        *((name, BARS) for name in ["Chinese", "chinese (simplified)", "Mandarin", "简体中文", "zh-CN", "Deutsch"]),
        ("English", ONIONS),
        ("Japanese", ONIONS),
        ("French", f'{BARS} "Un homme coupe des oignons dans une cuisine, puis il les met dans une casserole."'),
    ],
)
def test_an_answer_in_another_language_is_rejected(language, text):
    with pytest.raises(Rejected, match="is not in"):
        checked(text, language=language)


@pytest.mark.parametrize(
    ("language", "text"),
    [
        ("Chinese", ONIONS),
        ("Chinese", f"屏幕上写着“{BARS}”。"),
        ("Chinese", "一个男人拿着 iPhone 15 Pro Max 走进 Starbucks Coffee，屏幕上显示 Welcome to New York City。"),
        ("Traditional Chinese", "一個男人在廚房裡切洋蔥，然後把它們放進鍋裡。"),
        ("English", f"A sign reads 「{ONIONS}」 above a door."),
        ("English", "Subtitles say: Мы никогда не вернёмся в этот город, потому что там больше никого нет."),
        ("English", "Lionel Messi passes to Sergio Busquets at Camp Nou, Barcelona."),
        ("Chinese", "12:30, 45%"),
        ("the language that is spoken in the video", BARS),
    ],
)
def test_quotations_and_names_may_be_foreign(language, text):
    assert "wrong_language" not in checked(text, language=language).flags


def test_a_doubtful_language_and_json_are_only_flagged():
    assert "wrong_language" in checked("A man is cutting onions in a kitchen.", language="German").flags
    schema = {"type": "object", "properties": {"kind": {"enum": [BARS]}, "text": {"type": "string"}}}
    for text, flags in [(ONIONS, ()), ("", ()), ("A man is cutting onions in a small kitchen.", ("wrong_language",))]:
        assert checked(json.dumps({"kind": BARS, "text": text}), language="Chinese", schema=schema).flags == flags
