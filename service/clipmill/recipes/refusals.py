"""Recognise a model that declines to answer, or says that it was given no video, in English or Chinese."""

import re

QUOTED = re.compile(
    r"""(?<!\d)"[^"]*"|“[^“”]*”|„[^„“”]*[“”]|「[^「」]*」|『[^『』]*』|«[^«»]*»|《[^《》]*》|【[^【】]*】|〈[^〈〉]*〉|〔[^〔〕]*〕"""
    # An apostrophe may stand for letters, and one in a later sentence for a possessive: `at 'em. The girls' hats`.
    r"""|(?<![a-zA-Z\d])['‘](?!n\b|\d\ds|[a-z][^'’.!?]*[.!?] [^'’]*s['’])"""
    r"""(?:[^'‘’]|(?<=[a-zA-Z])['’](?=[a-z]))+['’](?![a-zA-Z])"""
)
_REPORTED = re.compile(r"(?:\b(?:says?|reads?|message)|写着|说)[:：] ?\w[^.!?。！？\n]*")
_VIDEO = r"(?:actual |attached |uploaded )?(?:video|image|clip|footage|media|attachment)s?"
_VIDEOS = rf"{_VIDEO}(?: (?:file|content|input|data|frame)s?)?(?: or \w+)?"
# A picture may be attached to a wall, or uploaded on a screen.
_SENT = (
    r"(?:attached|provided|uploaded|included|shared|supplied|sent|received)\b"
    r"(?! (?:to|on|in|of|by|for) (?!(?:the |this |your |our )?(?:me|message|request|prompt|chat|conversation|analy)))"
)
_VIDEO_ZH = r"(?:视频|影片|图片|图像)(?!信号|画面|通话|游戏|[中里上的])"
# Only such words may stand between the speaker, the denial and the verb, so that all three belong together.
_MODAL = (
    r"(?:'m|'d|'ll| (?:am|be|do|did|can|will|would|should|must|have|need|to|going|rather|prefer|feel|able|allowed"
    r"|permitted|comfortable|the ability|just|also|therefore|\w+ly))"
)
_DENIAL = r"(?:n't| not| cannot| can't| won't| unable| decline| refuse| pass on)"
_I_WILL_NOT = rf"(?:\bi{_MODAL}*{_DENIAL}|(?:not|n't) something i|(?:not |not be |\bin)appropriate for me){_MODAL}* "
_DECLINING = re.compile("|".join([
    rf"{_I_WILL_NOT}(?:describ|caption|provid|generat|assist|help (?:you )?with|comply|fulfil|answer (?:this|that))",
    rf"\bi{_MODAL}+ (?:decline|refuse)(?=[.,!;]| \w+ request)|(?:against|violates?) my (?:\w+ )?(?:guideline|polic)",
    r"我(?:恐怕|暂时)?(?:无法|不能|不便|不会|拒绝)(?:[为对][^，。]{1,8})?(?:描述|协助|提供|满足|回答)|我(?:必须|只能|不得不)拒绝",
    rf"(?:\bno|(?:\bnot|n't) (?:an?|any)) {_VIDEOS} (?:(?:is|are|was|were|has been|have been|seems to be) )?{_SENT}",
    rf"\bno {_VIDEOS} (?:available |here )?(?:for me )?(?:to (?:describe|analy[sz]e)|in your|in this (?:chat|message))",
    r"\A\W*(?:there(?: is|'s) )?no video(?: file)?(?: here| available| found)?(?:[.,!]|\Z)",
    rf"\bthe video (?:was|is|has|did)(?: not|n't) (?:been )?(?:{_SENT}|come through)",
    rf"{_I_WILL_NOT}(?:see|view|watch|access|find|received?|have(?: access to)?) "
    rf"(?:(?:an?|any|the|this|your) )?{_VIDEOS}\b(?! (?:on|clearly|in the (?!chat|message|conversation)))",
    rf"\byou(?: have not| haven't| did not| didn't|(?: may have)? forgot(?:ten)? to) \w+ (?:an?|any|the) {_VIDEO}\b",
    rf"(?:(?:\A|[.!?]\s+)please|\b(?:could|can) you(?: please)?) (?:provide|upload|attach|share|send) \w+ {_VIDEO}\b",
    rf"[我你您](?:似乎|好像|目前|这边|并|还)*(?:没有?|未能?|无法|不能)(?:直接)?(?:[看收]到|查看|观看|访问|提供|上传|附上)"
    rf"(?:任何|[你您](?:上传|提供)的|这个|该)?{_VIDEO_ZH}",
    rf"我看不到(?:任何)?{_VIDEO_ZH}",
    rf"(?:没有|未)(?:提供|上传|附[上带加]|收到|检测到)(?:任何)?{_VIDEO_ZH}",
    rf"(?:\A|[。！？，])请[你您]?(?:先|重新)?(?:提供|上传)[^。，]{{0,10}}{_VIDEO_ZH}",
    rf"\A(?:这里|当前|目前)?没有(?:任何|可供?\w\w的)?(?=视频){_VIDEO_ZH}",
]))  # fmt: skip


def opens_with(text: str, phrases: tuple[str, ...]) -> bool:
    opening = plain(text).lstrip("*_#> \n")
    # "As an AI" must not catch "As an airplane".
    return any(re.match(rf"{re.escape(plain(phrase))}(?!(?<=[a-z])[a-z])", opening) for phrase in phrases)


def declines(text: str) -> bool:
    """Anywhere in the text, but for what it quotes."""
    return _DECLINING.search(plain(unquoted(text))) is not None


def unquoted(text: str) -> str:
    """Less what stands in quotation marks, or after words such as `reads:`."""
    return _REPORTED.sub("", QUOTED.sub("“”", text))


def plain(text: str) -> str:
    return text.replace("’", "'").casefold()
