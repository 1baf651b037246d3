"""Classifies the words before a number, and the JSON key of a value. A cue is a detector's name or a constant."""

import re
import string
from functools import lru_cache

from toolhub.common.characters import convert_identifier_to_words
from toolhub.redaction.detection.credentials import CURSOR, classify_credential_name

IDENTIFIER = "identifier"
ACCOUNT = "account"
VERSION = "version"
# Words that often, but not always, introduce a phone number.
CONTACT = "contact"

_CUE_WORDS = {
    "phone": "phone phones telephone telephones tel telefon telefono mobile mob cell cellphone cellular fax "
    "landline hotline helpline whatsapp msisdn phonenumber mobilephone ph "
    "电话 電話 手机 手機 座机 传真 热线 联系方式 致电 拨打",
    CONTACT: "call calls called calling dial dialed dialled ring text texts texted sms message messages reach reached "
    "reachable contact contacted answer answering voicemail callback caller office desk home work direct line "
    "联系 来电 回电 短信 的号码 打给 请打",
    "credit_card": "card cards cc ccn pan creditcard cardnumber visa mastercard amex maestro discover diners "
    "jcb unionpay debit credit 卡号 信用卡 银行卡 借记卡 储蓄卡",
    "us_ssn": "ssn ssns social 社会安全 社保号 社安",
    "cn_resident_id": "身份证 身分證 证件号 idcard",
    ACCOUNT: "account acct routing 账号 账户",
    VERSION: "version ver v build release firmware section chapter oid 版本",
    IDENTIFIER: "id ids uuid order invoice tracking ref reference serial sku isbn ean upc imei license licence "
    "passport zip postal postcode ticket case transaction confirmation booking policy part model item code timestamp "
    "amount total price balance count 订单 单号 编号 流水 序列号 邮编 金额 工号 快递",
}
_CUES = {word: cue for cue, words in _CUE_WORDS.items() for word in words.split()}
# These words can separate a cue from its value, as in "phone number is" and {"phone": {"work": ...}}.
_FILLER_WORDS = frozenset(
    "number numbers no nr num is was are s at on to me us him her them my our your his their the of or and via back "  # noqa: SIM905
    "new value values primary secondary e security".split()
)
_POSSESSIVES = frozenset({"my", "his", "her", "our", "your", "their"})
_CHINESE_WORDS = "|".join(word for word in _CUES if not word.isascii())
# Five Chinese characters that are not a cue, or a full stop, count as one unrelated word.
_WORD = re.compile(rf"[a-z]+|[0-9]+|{_CHINESE_WORDS}|(?:(?!{_CHINESE_WORDS})[\u4e00-\u9fff]){{5}}|。")
_CAMEL_CASE_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|^[0-9]+")
_PUNCTUATION_TO_SPACE = bytes.maketrans(string.punctuation.encode(), b" " * len(string.punctuation))
CHINESE_CHARACTER = re.compile(r"[\u4e00-\u9fff]")
_WINDOW_LENGTH = 48
_MAX_KEY_LENGTH = 100


def build_cue_trigger(*cues: str) -> str:
    """Return an RE2 expression that matches any word of `cues`, also as a part of a camel-case key."""
    words = [word for word, cue in _CUES.items() if cue in cues]
    english_words = "|".join(word for word in words if word.isascii())
    capitalized_words = "|".join(f"{word[0].upper()}(?i:{word[1:]})" for word in words if word.isascii())
    chinese_words = "|".join(word for word in words if not word.isascii())
    return rf"(?:(?:^|[^A-Za-z]|\\[bfnrt])(?i:{english_words})|{capitalized_words})(?:[^a-z]|$)|{chinese_words}"


def find_cue(text: str, start: int) -> str:
    """Return the cue that is nearest before `start` with no other number in between, or ""."""
    window = text[max(0, start - _WINDOW_LENGTH) : start]
    if not window.isascii() and CHINESE_CHARACTER.search(window):
        words = _WORD.findall(window.lower())
    elif not (words := window.encode("ascii", "ignore").translate(_PUNCTUATION_TO_SPACE).decode().split()):
        return ""
    elif not words[-1][1:].islower() or not words[-1].isalpha():
        # A key such as homePhone or phone2.
        words[-1:] = _CAMEL_CASE_WORD.findall(words[-1])
    is_adjacent = True
    next_word = ""
    for word in reversed(words):
        word = word.lower()
        if cue := _CUES.get(word):
            if is_adjacent or cue in ("credit_card", "us_ssn"):
                return cue
            if cue in ("phone", CONTACT) and words[-1] in ("at", "on", "to", "is"):
                return CONTACT
        elif word.isdigit():
            break
        elif is_adjacent and next_word == "number" and word in _POSSESSIVES:
            return CONTACT
        elif word not in _FILLER_WORDS:
            is_adjacent = False
        next_word = word
    return ""


def classify_key(key: str, parent_cue: str) -> str:
    """Return the cue for the value of `key`, in an object whose own cue is `parent_cue`."""
    return _classify_key(key[-_MAX_KEY_LENGTH:], parent_cue)


@lru_cache(maxsize=4096)
def _classify_key(key: str, parent_cue: str) -> str:
    if cue := classify_credential_name(key):
        return cue
    if parent_cue == CURSOR and key in ("token", "value"):
        return CURSOR
    words = _WORD.findall(convert_identifier_to_words(key))
    if words[-2:] in (["resident", "id"], ["national", "id"]) or "id card" in " ".join(words):
        return "cn_resident_id"
    for word in reversed(words):
        cue = _CUES.get(word, "")
        if cue and cue != CONTACT:
            return cue
        if word == "contact":
            return CONTACT
        if not cue and word not in _FILLER_WORDS and not word.isdigit():
            return ""
    return parent_cue if words and parent_cue in ("phone", "credit_card", "us_ssn", CONTACT) else ""
