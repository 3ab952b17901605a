import pytest

from clipmill.quality.evaluation.answers import mentions, text_of


@pytest.mark.parametrize(
    ("text", "fact", "found"),
    [
        ("A Red cup.", "red", True),
        ("A covered cup.", "red", False),
        ("Two cups.", "cup", False),
        ("Two cups.", "cup*", True),
        ("A teacup.", "cup*", False),
        ("A crimson mug.", "red | crimson", True),
        ("It moves left-to-right.", "left to right", True),
        ("The robot’s\narm", "robot's arm", True),
        ("It is red. Cups stand by.", "red cups", False),
        ("机械臂拿起红色的杯子。", "红色", True),
        ("机械臂拿起红色的杯子。", "蓝色｜杯子", True),
        ("天很红，色彩鲜艳。", "红色", False),
        ("屏幕上写着ＥＸＩＴ字样", "exit", True),
        ("一个AI机器人", "AI 机器人", True),
        ("屏幕上写着EXITS字样", "exit", False),
        ("로봇이 컵을 든다", "로봇", True),
        ("लाल कपड़ा", "कप", False),
        ("a.b", "a.*b", False),
    ],
)
def test_a_fact_is_found_as_whole_words_in_any_script(text, fact, found):
    assert mentions(text, fact) is found


def test_the_text_of_json_is_its_values():
    assert text_of({"count": 2, "things": ["cup", {"colour": "red"}]}) == "2; cup; red"
