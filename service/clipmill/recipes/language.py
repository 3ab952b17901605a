"""Tell whether a text is in the language that its task names."""

import re
from functools import cache

from clipmill.recipes.refusals import unquoted

# Names and borrowed words alone make a text likelier in another language, by up to this logarithm for each byte.
_BORROWED = 0.5
DOUBTFUL, CERTAIN = 10, 40


def foreignness(text: str, language: str | None) -> float:
    """The log odds that what the text does not quote is in another language. 0 for a language that is not known."""
    if not language or not (code := language_code(language)):
        return 0
    import py3langid  # its model takes 100 MB

    own = unquoted(text)
    odds = dict(py3langid.rank(own))
    del odds["zxx"]  # numbers and codes belong to every language
    return float(max(odds.values()) - odds[code] - _BORROWED * len(own.encode(errors="replace")))


@cache
def language_code(language: str) -> str | None:
    """From an English name such as `Chinese (Simplified)`, the language's own name, or a tag such as `zh-CN`."""
    import py3langid
    from babel import Locale, localedata

    known = sorted(code for code, _ in py3langid.rank("") if code != "zxx")
    name = re.sub(r"(.+?) ?\((.+)\)", r"\2 \1", language.strip().casefold())
    name = re.sub("mandarin(?: chinese)?", "chinese", name)
    if (tag := re.fullmatch(r"([a-z]+)(?:[-_](?:\w\w|han[st]))*", name)) and tag[1] in known:
        return tag[1]
    for speaker in filter(localedata.exists, ["en", "zh", "zh_Hant", *known]):
        for tagged, called in Locale.parse(speaker).languages.items():
            if called.casefold() == name and (code := tagged.partition("_")[0]) in known:
                return str(code)
    return None
