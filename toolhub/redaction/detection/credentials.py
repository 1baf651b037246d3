"""Detects unmistakable credentials. This runs by default on every result, so a doubtful value is not reported."""

import re
import string
from collections.abc import Iterator
from functools import lru_cache

from toolhub.common.characters import convert_identifier_to_words
from toolhub.redaction.detection.spans import PLACEHOLDER, Finder, Range

CURSOR = "cursor"
AUTHORIZATION = "authorization"

# Valid both in RE2 and in `re`.
_PREFIXED_TOKEN = "|".join(
    (
        r"gh[pousr]_[A-Za-z0-9]{30}\w*",
        r"github_pat_\w{30}\w*",
        r"gl(?:pat|dt|rt|ptt)-[\w-]{20}[\w-]*(?:\.[0-9a-z]{2}\.[0-9a-z]{9})?",
        r"(?:xox[abeprs]|xapp)-[0-9][A-Za-z0-9-]{9}[A-Za-z0-9-]*",
        r"[sr]k_(?:live|test)_[A-Za-z0-9]{16}[A-Za-z0-9]*",
        r"whsec_[A-Za-z0-9+/]{24}[A-Za-z0-9+/]*=*",
        r"sk-(?:ant|proj|svcacct|admin|or)-[\w-]{20}[\w-]*",
        r"sk-[A-Za-z0-9]{32}[A-Za-z0-9]*",
        r"A[KS]IA[A-Z0-9]{16}\b",
        r"AIza[\w-]{35}",
        r"ya29\.[\w-]{20}[\w.-]*",
        r"GOCSPX-[\w-]{24}[\w-]*",
        r"SG\.[\w-]{22}\.[\w-]{43}",
        r"(?:npm|hf|gsk)_[A-Za-z0-9]{34}[A-Za-z0-9]*",
        r"pypi-AgE[\w-]{40}[\w-]*",
        r"shp(?:at|ca|pa|ss)_[0-9a-fA-F]{32}",
        r"do[opr]_v1_[0-9a-f]{64}",
        r"hv[sb]\.[\w-]{24}[\w-]*",
        r"(?:lin_api|ntn)_[A-Za-z0-9]{40}[A-Za-z0-9]*",
        r"dckr_pat_[\w-]{24}[\w-]*",
        r"AGE-SECRET-KEY-1[A-Z0-9]{58}",
    )
)
_TOKEN = re.compile(rf"(?<![\w-])(?:{_PREFIXED_TOKEN})", re.ASCII)
_JWT = re.compile(r"eyJ(?<![\w-]eyJ)[\w-]{8,}+\.(?:e[wy][\w-]{4,}+|e30|[\w-]*+(?:\.[\w-]++){2})\.[\w-]*+", re.ASCII)
_KEY_HEADER = r"-----BEGIN [A-Z0-9 ]{0,20}PRIVATE KEY(?: BLOCK)?-----"
_PRIVATE_KEY = re.compile(
    rf"{_KEY_HEADER}(?:((?:[^-]++|-(?!----))*+)-----END [A-Z0-9 ]{{1,40}}-----"
    r"|(?:\s*+[A-Za-z-]++: [^\n]{0,80})*+(?:\s*+[A-Za-z0-9+/=]{16,}+)++(?:\n[A-Za-z0-9+/=]++(?![^\r\n]))?)"
)
_KEY_BODY = re.compile(r"\A\s*+[A-Za-z0-9+/][A-Za-z0-9+/=.\s]*+\Z|[A-Za-z0-9+/]{40}")
_URL_PASSWORD = re.compile(r"://[^\s/?#:\"'<>\[\\]{0,256}+:([^\s/?#\"<>\\]{1,2048})@(?=[\w\[])")
_AUTHORIZATION = re.compile(
    r"(?:authorization[\\\"'\]]*+ ?[:=][ \\\"'\[]*+(?:bearer|basic|token|bot)|(\bbearer)) ++([\w.~+/-]{6,}+=*+)",
    re.ASCII | re.IGNORECASE,
)
_AUTHORIZATION_VALUE = re.compile(r"(?:bearer|basic|token|bot) +(\S+)|([\w.~+/=-]{20,})", re.ASCII | re.IGNORECASE)

_NAME = (
    r"(?:access|refresh|id|o?auth|bearer|session|api|private|bot)~token"
    r"|(?:client|api|app|consumer|webhook|signing|shared|jwt|token)~secret"
    r"|(?:api|secret|private|secret~access)~key|password|passwd|passphrase"
)
_CREDENTIAL_NAME = re.compile(rf"(?:^| )(?:{_NAME.replace('~', ' ?')}|pgpassword)$")
_FLAG_NAME = re.compile(r"(?:has|is|use|uses|requires?|show|hide|allow|enable|forgot|reset|change|invalid|missing) ")
_CURSOR_NAME = re.compile(
    r"\b(?:cursor|page|paging|pagination|next|prev|previous|continuation|continue|sync|delta|skip|marker|after|before"
    r"|offset|scroll|resume|bookmark|sig|signature|(?:page|next|skip|delta|sync)token)\b"
)
_ASSIGNMENT = re.compile(
    rf"(?P<name>{_NAME.replace('~', '[_-]?')})(?:\\*+[\"']\]?)?"
    r"(?P<operator>[ \t]{0,8}(?:=>|:=|[:=])[ \t]{0,8})"
    r"""(?=(?P<escape>\\++)"(?P<escaped>[^"\\\n]{1,4096}+)\\|"(?P<double>(?:[^"\\\n]|\\.){1,4096}+)"|"""
    r"""'(?P<single>[^'\n]{1,4096}+)'|[^\s"'\\])""",
    re.ASCII | re.IGNORECASE,
)
_UNQUOTED_VALUE = re.compile(r"[!#-%(-+\--:=?-\[\]-_a-~]*+")
_NAME_CHARACTERS = f"{string.ascii_letters}{string.digits}_-"
_ASSIGNED_NAME = re.compile(r"([\w-]+)[\\\"']*+ ?[:=][ \\\"']*+\Z", re.ASCII)
_NOT_SECRET = re.compile(
    r"\W*|x+|null|nil|none|undefined|true|false|yes|no|n/a|str|string|text|required|optional|redacted|hidden|masked"
    r"|\$\{.*|\$\(.*|\$(?-i:[A-Z_]+|[a-z_]+)|\{\{.*|\{[\w.\[\]]*\}|<.*>|%\(?\w*\)?[sv]|%\w+%|\[(?:redacted|filtered|hidden)\]"
    r"|(?:https?://|#/).*|.*(?:\*{3}|\.{3}|\u2026).{0,4}"
    r"|your[ _-]?[a-z_-]{0,20}(?:password|token|secret|key)(?:[ _-]here)?|(?-i:Password)",
    re.IGNORECASE | re.ASCII,
)
# A validation message or a description, as in {"password": "This field is required."}.
_PROSE_WORD = re.compile(
    r"(?:^| )(?:password|token|key|secret|field|required|invalid|incorrect|must|should|cannot|blank|characters|too)\b"
    r"|密码|不能|必填",
    re.IGNORECASE,
)
_CODE = re.compile(
    r"[A-Za-z_][\w.:]*+[(\[].*|[A-Za-z_]{1,20}(?:\.[A-Za-z_]\w{0,30})++\)*|[A-Za-z_]*+\)+:?|[=>(\[{$*].*",
)
_DIGIT = re.compile(r"[0-9]")


@lru_cache(maxsize=1024)
def classify_credential_name(name: str) -> str:
    """Return "credential", AUTHORIZATION, CURSOR or "" for a JSON key or a parameter's name."""
    words = convert_identifier_to_words(name)
    if _CREDENTIAL_NAME.search(words) and not _FLAG_NAME.match(words):
        return "credential"
    if words in ("authorization", "proxy authorization", "http authorization"):
        return AUTHORIZATION
    return CURSOR if _CURSOR_NAME.search(words) else ""


def find_keyed_credential(text: str, key_cue: str) -> Range | None:
    """Return the part of `text` that is a credential because of its JSON key."""
    if key_cue == "credential":
        return (0, len(text)) if _is_secret(text) else None
    match = _AUTHORIZATION_VALUE.fullmatch(text)
    if match and _is_secret(match[1] or match[2]) and (match[1] or _DIGIT.search(text)):
        return match.span(1 if match[1] else 2)
    return None


def _is_secret(value: str) -> bool:
    if len(value) > 300:
        return not _PROSE_WORD.search(value) or value.startswith("-----")
    is_prose = (" " in value or not value.isascii()) and not value.startswith("-----") and _PROSE_WORD.search(value)
    return not (is_prose or PLACEHOLDER.fullmatch(value) or _NOT_SECRET.fullmatch(value))


def _get_assigned_name(text: str, start: int) -> str:
    match = _ASSIGNED_NAME.search(text[max(0, start - 48) : start])
    return match[1] if match else ""


def _find_tokens(text: str, key_cue: str) -> Iterator[Range]:
    for match in _TOKEN.finditer(text):
        start = match.start()
        # A presigned URL contains its access key id, and stops working without it.
        if not text.endswith(("-Credential=", "-credential=", "AWSAccessKeyId="), 0, start):
            yield match.span()


def _find_jwts(text: str, key_cue: str) -> Iterator[Range]:
    for match in _JWT.finditer(text):
        name = _get_assigned_name(text, match.start())
        cue = classify_credential_name(name) if name else ""
        is_cursor_value = key_cue == CURSOR and (match.start() == 0 or text.startswith(("http", "/")))
        if cue != CURSOR and (cue or not is_cursor_value):
            yield match.span()


def _find_private_keys(text: str, key_cue: str) -> Iterator[Range]:
    return (match.span() for match in _PRIVATE_KEY.finditer(text) if match[1] is None or _KEY_BODY.search(match[1]))


def _find_url_passwords(text: str, key_cue: str) -> Iterator[Range]:
    return (match.span(1) for match in _URL_PASSWORD.finditer(text) if _is_secret(match[1]))


def _find_authorizations(text: str, key_cue: str) -> Iterator[Range]:
    for match in _AUTHORIZATION.finditer(text):
        value = match[2].rstrip(".")
        has_digit = _DIGIT.search(value)
        is_word = not has_digit and len(value) < 16 and (value.istitle() or (value.isalpha() and value.islower()))
        if not is_word and _is_secret(value) and (not match[1] or (has_digit and len(value) >= 20)):
            yield match.start(2), match.start(2) + len(value)


def _find_assignments(text: str, key_cue: str) -> Iterator[Range]:
    position = 0
    while match := _ASSIGNMENT.search(text, position):
        start, position = match.span()
        prefix = text[max(0, start - 32) : start]
        name_prefix = prefix[len(prefix.rstrip(_NAME_CHARACTERS)) :]
        name = name_prefix + match["name"]
        if classify_credential_name(name) != "credential":
            continue
        if (group := match.lastgroup) in ("escaped", "double", "single"):
            # In `"password=" + value + "&"` and `input("Password: ")`, the quote closes a string.
            value = match[group]
            if value[0] not in " ),;" and _is_secret(value) and not _repeats_name(value, match):
                yield match.span(group)
                position = match.end(group)
        elif unquoted := _UNQUOTED_VALUE.match(text, position):
            is_query = prefix.removesuffix(name_prefix).endswith(("?", "&", "#"))
            value = unquoted[0].rstrip(".)]}" if is_query and unquoted[0][:1] not in "[{$" else ".")
            is_argument = text.startswith(",", unquoted.end())
            if _is_unquoted_secret(value, match["operator"], is_query, is_argument) and not _repeats_name(value, match):
                yield position, position + len(value)
            position = unquoted.end()


def _repeats_name(value: str, assignment: re.Match[str]) -> bool:
    """Return whether `value` is a variable or a constant, as in `api_key=user_api_key` and `ID_TOKEN = "id_token"`."""
    name = assignment["name"].lower()
    return value == name or (value.isidentifier() and value.lower().endswith(f"_{name}"))


def _is_unquoted_secret(value: str, operator: str, is_query: bool, is_argument: bool) -> bool:
    if not _is_secret(value) or PLACEHOLDER.match(value):
        return False
    if is_query and operator == "=":
        return True
    if _CODE.fullmatch(value):
        return False
    if _DIGIT.search(value):
        return operator == "=" or len(value) >= 6
    # Without a digit, `password: hunter` may be prose and `password=value,` a keyword argument.
    return operator == "=" and len(value) >= 4 and not is_argument


_NAME_TRIGGER = rf"(?i:{_NAME.replace('~', '[_. -]*')})"
FINDERS = (
    Finder("credential", (_PREFIXED_TOKEN.replace(r"\b", ""),), _find_tokens),
    Finder("credential", (r"eyJ[\w-]+\.[\w-]*\.",), _find_jwts),
    Finder("credential", (_KEY_HEADER,), _find_private_keys),
    Finder("credential", (r':\\*/\\*/[^\s/?#:"]*:[^\s/?#"]+@',), _find_url_passwords),
    Finder("credential", (r"(?i:bearer +[\w.~+/-]{6}|authorization[\\\"'\]]* ?[:=])",), _find_authorizations),
    Finder(
        "credential",
        (rf"""{_NAME_TRIGGER}[\\"'\]_]*(?:\s|\\+[nrt])*[:=](?:[^{{n]|n[^u]|nu[^l]|nul[^l]|null\w)""",),
        _find_assignments,
    ),
)
