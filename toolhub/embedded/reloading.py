"""Restarts the web, worker and scheduler processes when the source tree changes."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import watchfiles

from toolhub.embedded.supervisor import Supervisor

_ROOT = Path(__file__).parents[2]
_WATCHED_DIRECTORIES = ("toolhub", "registry", "audit", "approvals", "templates", "locale")
# PostgreSQL, Valkey and the demo shop are below this tier, and keep running.
_APPLICATION_TIER = 2


@contextmanager
def restart_on_change(supervisor: Supervisor) -> Iterator[None]:
    paths, stop_event = [path for name in _WATCHED_DIRECTORIES if (path := _ROOT / name).is_dir()], threading.Event()

    def watch_files() -> None:
        for _changes in watchfiles.watch(*paths, stop_event=stop_event):
            supervisor.restart_children(min_tier=_APPLICATION_TIER)

    thread = threading.Thread(target=watch_files, name="reloader")
    thread.start()
    try:
        yield
    finally:
        stop_event.set()
        thread.join()
