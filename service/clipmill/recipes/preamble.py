"""Take what a chat model says to its user off a free-text answer, in English or Chinese."""

import re

_ANSWER = r"(?:caption|description|summary|answer|translation)"
_VIDEO = r"(?:the|this|that|your) (?:video|clip|footage|scene|image)"
_HERE_IS = r"(?:here|below|the following)(?: is|['’]s)"
# A sentence is chat if it speaks of the request, and has only neutral words beside, which tell nothing of a picture.
_OF_THE_REQUEST = (
    rf"{_HERE_IS} [\w-]+ (?:(?!an? )[\w,'’-]+ ){{0,4}}{_ANSWER}"
    rf"(?:(?=:)| (?:of|for|in|based on) (?:{_VIDEO}|what|\w+(?=:))| you| as)(?:[^:.\n]{{0,80}}(?=:))?"
    rf"|{_HERE_IS} what|here you go(?=:)|(?:thanks?(?: you)? for(?: \w+ing)?|describe) {_VIDEO}|(?:happy|glad) to help"
)
_NEUTRAL = (
    rf"(?:[ ,'’]*\b(?:{_VIDEO}|i|me|you|it|that|am|m|d|ll|is|be|can|will|would|let|to|of|for|in|on|with|based|after|see"
    r"|happy|glad|absolutely|shows|happens|happening|watching|the frames|provided|shared|uploaded|requested)\b)*[ ,]*"
)
_OPENING = re.compile(r"(?i:[\s*#]*(?:" + "|".join([
    # What follows `Sure!` starts a sentence, unless the word is the subject of one.
    r"(?:sure(?: thing)?|certainly|of course|okay|ok|alright)(?:,|[!.](?!\s*(?-i:[a-z])))|absolutely!",
    rf"(?:[\w ]{{1,24}}!\s+)?{_NEUTRAL}(?:{_OF_THE_REQUEST}){_NEUTRAL}[:.!]",  # with any `Got it!` before it
    r"(?:video )?(?:caption|description)\**[:\n](?!(?s:.*)\n(?:[ *-]*[\w ]+\**:|#|\*\*))",  # not one field of several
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
