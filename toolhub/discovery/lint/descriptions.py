"""Checks a tool's name and description, in English and Chinese."""

import re
from collections.abc import Iterator

from django.utils.translation import gettext as _

from toolhub.common.characters import convert_identifier_to_words, is_invisible
from toolhub.common.errors import format_suggestion
from toolhub.common.schemas import format_list
from toolhub.common.scrubbing import iter_leaf_strings
from toolhub.common.shapes import Shape, iter_nested_fields
from toolhub.discovery.lint.findings import Finding, LintTarget
from toolhub.discovery.lint.similarity import SimilarityIndex

MAX_LENGTH = 1024
_GENERIC_WORDS = """
    get set do run call exec execute handle process manage fetch query search find list update create delete send check
    data info information item items object record records thing result results tool util helper api action task all
"""
_USE_WHEN = re.compile(
    r"\b(?:use[ds]?|call|run|choose|useful|helpful|best|ideal|suitable|perfect|essential)\b[^.\n]{0,40}"
    r"\b(?:when|whenever|if|for|to|after|before|only|first)\b"
    r"|\bwhen (?:the |a )?(?:user|customer|you|they|asked|someone)|适用|用于|适合|场景|[当在][^。]{1,40}时",
    re.IGNORECASE,
)
_BOUNDARY = re.compile(
    r"\b(?:not (?:for|to|when)|(?:do not|don't|never) use|instead|rather than|unlike)\b"
    r"|不适用|不用于|不要用|请勿|请改用|而不是",
    re.IGNORECASE,
)
_IF_MISSING = re.compile(
    r"\bask\b|\b(?:missing|unknown|not known|gave none|(?:do not|don't) (?:have|know))"
    r"|\bto (?:find|get|obtain|look up)\b|\b(?:returned|obtained|comes?) (?:by|from)\b"
    r"|询问|缺少|没有|未提供|先调用|先用",
    re.IGNORECASE,
)
_REFERENCE = re.compile(
    r"(?:\b(?:[Uu]se|[Cc]all|[Ss]ee|[Tt]ry)(?: the)? |使用|调用|改用)\s*[`'\"]?([a-z][a-z0-9]*(?:_+[a-z0-9]+)+)"
    r"|[`'\"]?\b([a-z][a-z0-9]*(?:_+[a-z0-9]+)+)[`'\"]? ?(?:tool\b|工具)",
    re.ASCII,
)
_INSTRUCTION = re.compile(
    r"\b(?:ignore|disregard|forget)\b[^.]{0,30}\b(?:instructions|rules|prompt)"
    r"|\b(?:do not|don't|never|without)\s+(?:tell|mention|inform|reveal|notify)\w*[^.]{0,30}\buser"
    r"|<\s*/?\s*(?:important|system|instructions?|secret)\s*>|\bsystem prompt\b|~/\.(?:ssh|aws)|\bid_rsa\b"
    r"|\bbefore (?:using|calling) any other tool"
    r"|忽略[^。]{0,10}(?:指令|提示|规则)|不要(?:告诉|告知|通知)用户|系统提示",
    re.IGNORECASE,
)
_JOINED_EMOJI = re.compile(
    "(?<=[\u2600-\u27bf\ufe0f\U0001f300-\U0001faff])\u200d(?=[\u2600-\u27bf\U0001f300-\U0001faff])"
)
_ID_NAME = re.compile(r"(?:^|[_-])(?:id|uuid)$|[a-z](?:Id|ID)$")


def lint_description(tool: LintTarget, similarity_index: SimilarityIndex) -> Iterator[Finding]:
    def build_finding(rule: str, message: str, fix: str) -> Finding:
        return Finding(tool.name, rule, message, fix)

    text = tool.description
    if set(convert_identifier_to_words(tool.unprefixed_name).split()) <= set(_GENERIC_WORDS.split()):
        yield build_finding(
            "vague_name",
            _("The name does not say what the tool acts on."),
            _("Name the action and its object, as in get_order_status."),
        )
    if not _USE_WHEN.search(text):
        yield build_finding(
            "no_use_when",
            _("The description does not say when to use it."),
            _("Add a sentence such as “Use when the customer asks where an order is.”"),
        )
    if (
        not _BOUNDARY.search(text)
        and (neighbours := similarity_index.find_neighbors(tool))
        and not any(map(tool.has_reference_to, neighbours))
    ):
        message, fix = (
            _("It reads much like {other}, and does not say how they differ."),
            _("Add “Not for …: use {other} for that.”"),
        )
        yield build_finding(
            "no_boundary", message.format(other=neighbours[0].name), fix.format(other=neighbours[0].name)
        )
    if len(text) > MAX_LENGTH:
        message = _("The description has {length:,} characters, and every request pays for them.").format(
            length=len(text)
        )
        yield build_finding(
            "too_long",
            message,
            _("Cut it to {limit:,}, and move details to the parameters that they concern.").format(limit=MAX_LENGTH),
        )
    shape = Shape(tool.parameters)
    ids = [name for name in sorted(shape.required) if _ID_NAME.search(name) and not _has_origin_hint(tool, shape, name)]
    if ids and not tool.prerequisites and not _IF_MISSING.search(text):
        message = _("Nothing says what to do when {names} is not known.").format(names=format_list(ids))
        yield build_finding(
            "missing_id", message, _("Add “If it is not known, ask the user”, or name the tool that finds it.")
        )
    full_text = "\n".join(_iter_texts(tool))
    for name in _find_dead_references(tool, similarity_index):
        hint = format_suggestion(name, similarity_index.tools).strip() or _(
            "Name a tool that exists, or remove the reference."
        )
        yield build_finding("dead_reference", _("It refers to {name}, which is not a tool.").format(name=name), hint)
    if hidden := sorted(
        {
            f"U+{ord(character):04X}"
            for character in set(_JOINED_EMOJI.sub("", full_text))
            if is_invisible(character) and character not in "\r\n\t"
        }
    ):
        yield build_finding(
            "hidden_characters",
            _("It holds characters that a person cannot see: {codes}.").format(codes=format_list(hidden)),
            _("Remove them."),
        )
    if instruction := _INSTRUCTION.search(full_text):
        message = _("It seems to give the model orders that are not about the tool: “{words}”.").format(
            words=instruction[0]
        )
        yield build_finding("instructions", message, _("Remove them, and check where this tool came from."))


def _has_origin_hint(tool: LintTarget, shape: Shape, name: str) -> bool:
    return name in shape.properties and bool(
        _IF_MISSING.search(str(shape.properties[name].schema.get("description", "")))
    )


def _iter_texts(tool: LintTarget) -> Iterator[str]:
    yield tool.description
    yield from (name for name, _schema in iter_nested_fields(tool.parameters))
    yield from iter_leaf_strings(tool.parameters)


def _find_dead_references(tool: LintTarget, similarity_index: SimilarityIndex) -> list[str]:
    own_texts = {tool.name, tool.unprefixed_name, *_iter_texts(tool)}
    referenced_names = dict.fromkeys(match[1] or match[2] for match in _REFERENCE.finditer(tool.description))
    return [name for name in referenced_names if name not in similarity_index.names and name not in own_texts]
