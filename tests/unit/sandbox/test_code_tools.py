import pytest

from toolhub.upstreams.sandbox import bubblewrap


def test_missing_bubblewrap_raises_error(monkeypatch):
    monkeypatch.setenv("PATH", "/nowhere")
    with pytest.raises(bubblewrap.SandboxUnavailable) as rejection:
        bubblewrap.build_sandbox_command(["true"], bubblewrap.Sandbox())
    assert "apt install bubblewrap" in rejection.value.detail
