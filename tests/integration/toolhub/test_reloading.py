import sys

from benchmarks.harness import wait_until
from toolhub.embedded import reloading
from toolhub.embedded.supervisor import ChildProcess, Supervisor


def test_source_change_stops_only_application_processes(tmp_path, monkeypatch):
    monkeypatch.setattr(reloading, "_ROOT", tmp_path)
    (tmp_path / "audit").mkdir()
    command = [sys.executable, "-c", "import time; time.sleep(300)"]
    database, web = ChildProcess("database", command, 0), ChildProcess("web", command, 3)
    with Supervisor(handle_signals=False) as supervisor, reloading.restart_on_change(supervisor):
        supervisor.start_child(database)
        supervisor.start_child(web)
        wait_until(lambda: (tmp_path / "audit/models.py").write_text("edited") and not web.is_running, 60, 0.3)
        assert database.is_running
