"""Take credentials out of URLs, and out of text that quotes them."""

import re
from collections.abc import Iterable, Set
from typing import Any
from urllib.parse import unquote

# What S3, COS, TOS, OSS, GCS, CloudFront and Azure add to a URL when they sign it.
_SIGNING_PREFIXES = ("x-amz-", "x-goog-", "x-tos-", "x-oss-", "x-cos-", "q-")
_SIGNING_NAMES = frozenset(
    {"awsaccesskeyid", "ossaccesskeyid", "googleaccessid", "signature", "expires", "security-token", "sign"}
    | {"policy", "key-pair-id", "token", "access_token"}
)
# Those of CDNs, OpenStack and plain APIs. They stay in job ids, which were released with them.
_hidden = {
    *_SIGNING_NAMES,
    "auth_key",
    "authorization",
    "hdnts",
    "hdnea",
    "__token__",
    "temp_url_sig",
    "api_key",
    "apikey",
}
# These names are too short to mean anything unless `sig` stands beside them.
_AZURE_NAMES = frozenset(
    {"sig", "sv", "ss", "srt", "sp", "se", "st", "spr", "sr", "si", "sip", "sdd", "ses", "scid", "saoid", "suoid"}
    | {"skoid", "sktid", "skt", "ske", "sks", "skv"}
)
_URL = re.compile(
    r"""(?:
        (?P<scheme>\s*[A-Za-z][A-Za-z0-9+.-]*://)
        (?:[^/?#@:\[]*:(?!\d*(?:[/?#]|$))[^@]*@)?  # a password, even with a bare `/`: no port looks like this
        (?:[^/?#]*@)?
    |
        (?=[^?]*\?.*(?i:signature)=)  # a signed link that has lost its scheme
    )
    (?P<place>[^?]*) (?:\?(?P<query>[^#]*))? (?P<rest>.*)""",
    re.DOTALL | re.VERBOSE,
)
_URL_IN_TEXT = re.compile(r"(?:[A-Za-z][A-Za-z0-9+.-]{0,30}://|\?)[^\s\"<>]*[^\s\"'<>,.:;)]")


def hide_parameters(names: Iterable[str]) -> None:
    """From now on, this process also redacts the query parameters with these names."""
    _hidden.update(name.lower() for name in names)


def redact_url(url: str) -> str:
    """The URL as it may be shown: less its user info, signature and secret parameters. All else stays as written."""
    return _without(url, _hidden)


def identity_url(url: str) -> str:
    """The URL less its user info and signature. Default job ids are derived from this, so it never changes.

    It may still hold secrets: hash it, and never show it.
    """
    return _without(url, _SIGNING_NAMES)


def _without(url: str, names: Set[str]) -> str:
    match = _URL.fullmatch(url)
    if match is None:
        return url
    query = ""
    if match["query"] is not None:
        parameters = [(_name(part), part) for part in match["query"].split("&")]
        secret = names | _AZURE_NAMES if any(name == "sig" for name, _ in parameters) else names
        kept = [part for name, part in parameters if name not in secret and not name.startswith(_SIGNING_PREFIXES)]
        query = "?" + "&".join(kept) if kept else ""
    return (match["scheme"] or "") + match["place"] + query + match["rest"]


def _name(parameter: str) -> str:
    # A link copied out of a page has `&amp;` between its parameters.
    return unquote(parameter.partition("=")[0]).lower().removeprefix("amp;")


def redact_text(text: str) -> str:
    """The text with every URL in it redacted."""
    return _URL_IN_TEXT.sub(lambda match: redact_url(match[0]), text) if "://" in text or "?" in text else text


def redact_json(value: Any) -> Any:
    """The value with every URL in its keys and texts redacted."""
    if isinstance(value, dict):
        return {redact_text(key): redact_json(item) for key, item in value.items()}
    if isinstance(value, list):
        return [redact_json(item) for item in value]
    return redact_text(value) if isinstance(value, str) else value
