import json
from argparse import Namespace

import pytest

from toolhub.commands.redact import redact_file
from toolhub.common.errors import ToolhubError


@pytest.fixture
def run_redact(tmp_path, capsysbinary):
    def run_command(content, *, as_json=False, detectors=None):
        path = tmp_path / "input"
        path.write_bytes(content)
        redact_file(Namespace(file=str(path), json=as_json, detectors=detectors))
        return capsysbinary.readouterr().out.decode()

    return run_command


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_redact_prints_spans_in_code_points(run_redact, encoding):
    output = run_redact('{"text": "😀\u2028a@example.com"}\r\n\r\n{"text": ""}'.encode(encoding), as_json=True)
    assert [json.loads(line) for line in output.splitlines()] == [
        {"spans": [{"start": 2, "end": 15, "type": "email"}]},
        {"spans": []},
    ]


def test_redact_masks_selected_detectors(run_redact):
    assert run_redact(b"a@example.com 203.0.113.7\r\n", detectors="email, iban") == "[EMAIL] 203.0.113.7\r\n"


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (b'{"text": ""}\n{"body": ""}', {"as_json": True}, "line 2: expected"),
        (b"a\n\xe9 a", {}, "line 2: invalid utf-8"),
        ("a@example.com".encode("utf-16-le"), {}, "NUL"),
        (b"", {"detectors": "mail"}, "Unknown detectors: mail"),
    ],
)
def test_redact_rejects_invalid_input(run_redact, content, options, message):
    with pytest.raises(ToolhubError, match=message):
        run_redact(content, **options)
