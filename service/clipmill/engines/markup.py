"""Take a model's thoughts, control tokens and echoed time marks out of its answer. Servers pass them on as text."""

import re


def _unless_quoted(token: str) -> str:
    """A caption may quote such a token from a screen."""
    return rf"(?<![\"“`「])(?:{token})|(?:{token})(?![\"”`」])"


_THOUGHT_OPENS = r"(?:<think(?:ing)?>|◁think▷|\[THINK\])"
THOUGHT_ENDS = ("</think>", "</thinking>", "◁/think▷", "[/THINK]")
_OPEN_THOUGHT = re.compile(rf"{_THOUGHT_OPENS}\s*\Z")
_UNENDED_THOUGHT = re.compile(rf"\s*{_THOUGHT_OPENS}")
_THOUGHT_END = re.compile(_unless_quoted("|".join(map(re.escape, THOUGHT_ENDS))))
_ANSWER_TAGS = re.compile(r"\s*<answer>(.*?)(?:</answer>\s*)?", re.DOTALL)
_HEADER = re.compile(r"\A\s*(?:<\|im_start\|>|<start_of_turn>)(?:assistant|model)\n")
_TURN_END = (
    r"<[|｜](?:im_end|im_start|endoftext|end_of_text|eot_id|eom_id|end|user|return|end▁of▁sentence)[|｜]>"
    r"|<end_of_(?:turn|utterance)>|<eos>"
)
_CONTROL = r"<[|｜][^\s<>]{1,40}[|｜]>|<(?:start|end)_of_\w+>|<(?:pad|bos|unk|fake_token_around_image)>"
_AFTER_THE_TURN = re.compile(rf"(?:{_unless_quoted(_TURN_END)}).*", re.DOTALL)
# `<s>` is HTML too, so it counts only at the ends.
_LEFT_OVER = re.compile(rf"{_unless_quoted(_CONTROL)}|\A\s*<s>|</s>(?=(?:\s|</s>|<pad>){{0,100}}\Z)")
# A family's prompt puts such a mark before each frame. A sentence may be built on one, as in `At <2.0 seconds>, he`.
_TIME = r"\d[\d.:]*(?: ?[-–] ?\d[\d.:]*)? ?(?:seconds?|s|秒)"
_BEFORE_A_TIME = r"(?i:\b(?:at|from|to|until|by|around|about|between|and|after|before) )|[在从到至]"
_TIME_IN_A_SENTENCE = re.compile(rf"({_BEFORE_A_TIME})<({_TIME})>")
_TIME_MARK = re.compile(rf"(?:{_unless_quoted(f'<{_TIME}>')})(?: ?[:：–]| -)? ?|\A\s*At {_TIME}:(?!(?s:.*){_TIME}:) ?")


def ends_in_open_thought(prompt: str) -> bool:
    return _OPEN_THOUGHT.search(prompt) is not None


def answer_alone(text: str) -> str:
    """Empty if the model never ended its thoughts. A template may have opened them, so only their end is needed."""
    *thoughts, text = _THOUGHT_END.split(_AFTER_THE_TURN.sub("", _HEADER.sub("", text)))
    if _UNENDED_THOUGHT.match(text):
        return ""
    text = _TIME_MARK.sub("", _TIME_IN_A_SENTENCE.sub(r"\1\2", _LEFT_OVER.sub("", text)))
    tagged = _ANSWER_TAGS.fullmatch(text) if thoughts else None
    return tagged[1] if tagged else text
