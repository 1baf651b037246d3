"""Check the rendering, redaction and export of reason codes, and the decoding of decisions stored without one."""

import re

import msgspec
import pytest
from django.utils import translation

from audit.exported import export_decisions
from audit.reason_codes import ReasonCode, list_placeholders
from audit.records import Decision, build_decision
from audit.tags import translate_by, translate_by_text, translate_detail, translate_summary

CHINESE_CHARACTER = re.compile(r"[\u4e00-\u9fff]")
# Technical terms that keep their Latin spelling in Chinese.
LATIN_TERM_CODES = (ReasonCode.SCHEMA, ReasonCode.ERROR_RULE, ReasonCode.EMPTY_RULE)
# Every record with one of these codes stores the code.
NEWER_CODES = {
    *("policy", "policy_rule", "policy_rule_failed", "history_not_recorded"),
    *("no_connection", "sensitive_data", "scan_failed", "value_redacted"),
}


def build_example(code):
    params = {name: f"<{name}>" for name in list_placeholders(code.by_template + code.detail_template)}
    return build_decision("refused", code, "args.amount < 10", "free {text}", **params)


def render_decision(decision, language):
    with translation.override(language):
        return translate_by(decision), translate_detail(decision)


def load_decision(**stored_fields):
    return msgspec.json.decode(msgspec.json.encode(stored_fields), type=Decision)


@pytest.mark.parametrize("code", ReasonCode)
def test_code_renders_in_both_languages(code):
    decision = build_example(code)
    chinese_by, chinese_detail = render_decision(decision, "zh-hans")

    assert render_decision(decision, "en") == (decision.by, decision.detail)
    assert bool(CHINESE_CHARACTER.search(chinese_by)) == (code not in LATIN_TERM_CODES)
    assert all(value in chinese_by + chinese_detail for value in decision.params.values())
    with translation.override("zh-hans"):
        assert chinese_detail == (translation.gettext(code.detail_template).format(**decision.params) or "free {text}")


@pytest.mark.parametrize("code", [code for code in ReasonCode if code not in NEWER_CODES])
def test_decision_stored_without_code_equals_new_decision(code):
    decision = build_example(code)
    [stored_fields] = msgspec.to_builtins(export_decisions([decision]))
    loaded = load_decision(**stored_fields)

    assert stored_fields.keys() == {"outcome", "by", "rule", "detail"}
    assert loaded == decision == load_decision(**msgspec.to_builtins(decision))
    assert render_decision(loaded, "zh-hans") == render_decision(decision, "zh-hans")


@pytest.mark.parametrize(
    ("by", "detail", "expected"),
    [
        ("conversation budget", "needs a conversation", "需要会话"),
        ("request template", "needs subject.id", "需要 subject.id"),
        ("tool rate limit", "5 a minute", "每分钟 5 次"),
    ],
)
def test_stored_details_are_translated(by, detail, expected):
    assert render_decision(load_decision(outcome="refused", by=by, detail=detail), "zh-hans")[1] == expected


@pytest.mark.parametrize(("by", "detail"), [("an {unknown} phrase", "text"), ("duplicate", "an unknown detail")])
def test_undecodable_text_renders_verbatim(by, detail):
    decision = load_decision(outcome="refused", by=by, detail=detail)

    assert (decision.reason, render_decision(decision, "zh-hans")) == (None, (by, detail))
    assert decision.redact_detail().detail == ""


def test_stored_code_is_not_decoded_from_text():
    decision = build_decision("fell back", ReasonCode.FALLBACK_TOOL, name="rate limit")

    assert load_decision(**msgspec.to_builtins(decision)).reason is ReasonCode.FALLBACK_TOOL


@pytest.mark.parametrize("code", ReasonCode)
def test_redacted_decision_reveals_only_by_and_rule(code):
    decision = build_example(code)
    redacted = decision.redact_detail()

    by_params = {name: f"<{name}>" for name in list_placeholders(code.by_template)}
    assert redacted == Decision("refused", decision.by, decision.rule, reason=code.base_code, params=by_params)
    assert render_decision(redacted, "zh-hans") == (render_decision(decision, "zh-hans")[0], "")


def test_scrub_detail_covers_params():
    decision = build_decision("refused", ReasonCode.FORBIDDEN_PARAMETERS, role="support", number="1", names="s3cret")
    decision.scrub_detail(lambda text: text.replace("s3cret", "***"))

    assert "s3cret" not in repr(decision)
    assert render_decision(decision, "en") == ("role support, grant 1", "may not pass ***")


def test_replay_shifts_are_translated():
    with translation.override("zh-hans"):
        assert translate_by_text("role support, grant 1") == "角色 support 的第 1 条授权"
        assert all(CHINESE_CHARACTER.search(translate_summary(text)) for text in ("refused", "held for 1 of finance"))
        assert translate_summary("get_order") == "get_order"
