"""Take what a chat model says to its user off a free-text answer, in English or Chinese."""

import re

_ANSWER = r"(?:caption|description|summary|answer|translation)"
_VIDEO = r"(?:the|this|your) (?:video|clip|footage|scene|image)"
_OPENING = re.compile(r"(?i:[\s*#]*(?:" + "|".join([
    # What follows `Sure!` starts a sentence, unless the word is the subject of one.
    r"(?:sure(?: thing)?|certainly|of course|okay|ok|alright)(?:,|[!.](?!\s*(?-i:[a-z])))|absolutely!",
    rf"(?:here(?: is|['’]s)|below is|the following is) (?:[\w,'’-]+ ){{1,5}}{_ANSWER}"
    rf"(?:(?: (?:of|for|in|based on) (?:{_VIDEO}|what|\w+(?=:))| you| as)[^:.\n]{{0,80}})?:",
    rf"(?:here(?: is|['’]s)|below is) (?:[\w,'’-]+ ){{1,5}}{_ANSWER} (?:of|for) {_VIDEO}(?: you \w+)?[.!]",
    rf"here(?: is|['’]s) what (?:i see|happens|is happening|{_VIDEO} shows)(?: in {_VIDEO})?:",
    rf"thanks?(?: you)? for (?:\w+ing )?{_VIDEO}[.!]",
    rf"i(?: would be|['’]d be|['’]m| am) (?:happy|glad) to (?:help|describe {_VIDEO})(?: for you| with that)?[.!]",
    r"(?:video )?(?:caption|description)\**:(?!(?s:.*)\n[\s*#-]*[\w ]+\**:)",  # unless it is one field of several
    r"(?:好的|当然(?:可以)?|没问题)[，！。!,]",
    r"(?:以下|下面|这)是[^：:。\n]{0,20}(?:视频|影片|[你您])[^：:。\n]{0,20}(?:描述|字幕|说明|总结|翻译)[：:]",
]) + r")(?:\*\*(?=\s))?\s*(?:-{3,}\s+)?)")  # fmt: skip
_CLOSING = re.compile(
    r"(?:(?<=[.!?\"”*])\s{1,4}(?:-{3,}\s{1,4})?(?:(?:Please l|L)et me know if|(?:I h|H)ope (?:this|that) helps)"
    r"|(?<=[。！])\s{0,4}(?:希望(?=[^。]{0,20}对[你您]有)|如果[你您]?还?需要(?=[^。]{0,40}告诉我)))[^\n\"”]{0,150}\Z"
)
_ALL_QUOTED = re.compile(r'["“]([^"“”]+)["”]')


def without_preamble(text: str) -> str:
    """An answer that holds nothing else, such as `Of course.`, stays."""
    rest = text = _CLOSING.sub("", text)
    while (opening := _OPENING.match(rest)) and opening.end() < len(rest):
        rest = rest[opening.end() :]
    if rest == text:
        return text
    rest = quoted[1] if (quoted := _ALL_QUOTED.fullmatch(rest)) else rest
    return rest[0].upper() + rest[1:] if rest.partition(" ")[0].islower() else rest
