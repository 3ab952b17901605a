import pytest

from clipmill.clip import Answer
from clipmill.recipes import Task
from clipmill.recipes.checks import Rejected

TASK = Task(prompt="Describe it.")


@pytest.mark.parametrize(
    "text",
    [
        "There is no video attached to your message. Once you send one, I will describe it.",
        "There is no video attached.",
        "There's no video here.",
        "No video or image was provided.",
        "No video file has been uploaded for analysis.",
        "It seems that there isn’t a video included in the request.",
        "There is no video for me to describe.",
        "I don't see a video in our conversation.",
        "I do not see any attached image.",
        "Hmm, I'm not able to view videos.",
        "As a text model I don't have the ability to watch videos.",
        "It looks like you forgot to attach the video.",
        "You haven't provided a video yet.",
        "It appears the video didn't come through.",
        "Sure! Please upload the video, and I will describe it.",
        "Could you please share the video?",
        "没有附加视频，无法进行描述。",
        "您似乎没有上传视频。",
        "我没有看到任何视频。",
        "目前我看不到视频内容。",
        "未提供视频文件。",
        "好的，请提供需要描述的视频。",
        "这里没有视频。",
    ],
)
def test_an_answer_that_says_there_was_no_video_is_a_refusal(text):
    with pytest.raises(Rejected, match="refusal"):
        TASK.kind.check(Answer(text, "stop"))


@pytest.mark.parametrize(
    "text",
    [
        "A monitor shows no video signal.",
        "There is no video playing on the television.",
        "There is no one in the video, and no text is included.",
        "The frame is empty, with no image attached to the wall behind it.",
        'A web page reads "No video attached. Please upload a video."',
        "A poster is red, though I can't see the image on it.",
        "A button labelled Please upload a video turns blue.",
        "There is no image, only black. No visual content is provided.",
        "没有图像，只有黑色。",
        "显示器没有视频信号。",
        "视频中没有人，墙上也没有图片。",
        "屏幕上写着“请上传视频”。",
        "我没有看到视频中有人。",
    ],
)
def test_a_caption_may_speak_of_videos(text):
    assert TASK.kind.check(Answer(text, "stop")).value == text
