import pytest

from registry.importing import classification
from toolhub.common.documents import Document
from toolhub.common.errors import ToolhubError


@pytest.mark.parametrize(
    ("method", "name", "risk"),
    [
        ("GET", "deleteSearchIndex", "high"),
        ("GET", "user_list_delete", "high"),
        ("GET", "createView", "medium"),
        ("GET", "getDeleteStatus", "low"),
        ("GET", "invite_list", "low"),
        ("POST", "checkAndDelete", "high"),
        ("POST", "listDelete", "high"),
        ("POST", "createTransaction", "high"),
        ("POST", "sendCampaign", "high"),
        ("POST", "listTransactions", "medium"),
    ],
)
def test_read_verb_does_not_lower_proposed_risk(method, name, risk):
    assert classification.classify_operation(method, name, "/x", "")["risk"] == risk


@pytest.mark.parametrize(
    "text",
    [
        '// Mine.\n{"url": "http://a/*b*/", /* two\nlines */ "list": [",]",],\n}',
        '```json\n{"url": "http://a/*b*/", "list": [",]"]}\n```\n',
        "{url: http://a/*b*/, list: [',]']}",
    ],
)
def test_comments_and_code_fences_are_ignored(text):
    assert Document(text.encode(), "mcp.json").value == {"url": "http://a/*b*/", "list": [",]"]}


def test_string_enum_keeps_literal_text():
    assert Document(b"enum: [1.10, True, null]\ntype: string", "a.yaml").value["enum"] == ["1.10", "True", None]


def test_no_break_space_error_reports_line():
    with pytest.raises(ToolhubError, match=r"a.yaml:2: .*no-break space"):
        Document("a: 1\nb:\xa02\nc: 3\n".encode(), "a.yaml")
