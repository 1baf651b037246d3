"""Runs a task on a worker and waits for its result, for work that is too expensive for a web process."""

import time
from collections.abc import Callable
from typing import Any, cast

from celery import current_app
from django.db import connection
from django.utils.translation import gettext as _

from toolhub.common.errors import ToolhubError
from toolhub.common.exact_json import ExactDecoder
from toolhub.common.ids import generate_id
from toolhub.common.templating import as_text
from toolhub.execution.coordination.valkey import get_blocking_client, translate_valkey_errors

_TIMEOUT_S = 120


class WorkerFailed(ToolhubError):
    http_status = 503


def run_on_worker[T](task: str, result_type: type[T], **arguments: Any) -> T:
    result_key, deadline = f"toolhub:errand:{generate_id()}", time.monotonic() + _TIMEOUT_S
    connection.close()
    with translate_valkey_errors():
        get_blocking_client().ping()
        current_app.send_task(task, args=[result_key], kwargs=arguments, kwargsrepr="", expires=_TIMEOUT_S, retry=False)
        while time.monotonic() < deadline:
            if popped := cast(list[str] | None, get_blocking_client().blpop([result_key], 1)):
                if not popped[1]:
                    raise WorkerFailed(_("The worker failed. The reason is in its log."))
                return ExactDecoder(result_type).decode(popped[1])
    raise WorkerFailed(
        _("Task {task} timed out after {timeout_s} s. Check that a worker is running.").format(
            task=task, timeout_s=_TIMEOUT_S
        )
    )


def publish_result(result_key: str, compute_result: Callable[[], object]) -> None:
    text = ""
    try:
        text = as_text(compute_result())
    finally:
        get_blocking_client().rpush(result_key, text)
        get_blocking_client().expire(result_key, _TIMEOUT_S)
