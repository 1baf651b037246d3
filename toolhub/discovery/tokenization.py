"""Tokenizes English and Chinese text for search and lint."""

import re
import unicodedata
from itertools import pairwise

import Stemmer
from bm25s.stopwords import STOPWORDS_EN_PLUS

from toolhub.common.characters import split_camel_case

_CJK = "\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
_RUNS = re.compile(rf"([{_CJK}]+)|([^\W_{_CJK}]+)")

_SENTENCE_END = re.compile(r"(?<=[.!?;])[\"']?\s+|[。！？；\n]+")  # noqa: RUF001
_STOP_WORDS = frozenset(STOPWORDS_EN_PLUS)
_stemmer = Stemmer.Stemmer("english")


def tokenize_text(text: str) -> list[str]:
    """Chinese has no spaces, so each character bigram is a term."""
    terms: list[str] = []
    for characters, word in _RUNS.findall(split_camel_case(unicodedata.normalize("NFKC", text)).casefold()):
        if characters:
            terms += map("".join, pairwise(characters)) if characters[1:] else [characters]
        elif word not in _STOP_WORDS:
            terms.append(_stemmer.stemWord(word))
    return terms


def split_sentences(text: str) -> list[str]:
    return [sentence.strip() for sentence in _SENTENCE_END.split(text) if len(tokenize_text(sentence)) > 1]


def compute_non_latin_ratio(text: str) -> float:
    """Return the fraction of non-Latin words, counting two Chinese characters as one word."""
    other = sum(len(characters) / 2 if characters else word > "\u036f" for characters, word in _RUNS.findall(text))
    latin = len(re.findall(r"[A-Za-z]{2,}", text))
    return other / (other + latin) if other else 0.0
