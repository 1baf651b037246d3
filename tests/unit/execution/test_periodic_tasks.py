import asyncio
from unittest import mock

import pytest
from django.db import OperationalError
from psycopg.errors import AdminShutdown, LockNotAvailable

from registry.importing import jobs
from tests.support.scenario import run_in_thread
from toolhub.common.errors import Unavailable
from toolhub.common.isolation import run_isolated
from toolhub.execution import tasks as execution_tasks
from toolhub.execution.runtime.background_tasks import BackgroundTasks
from toolhub.execution.worker import process
from toolhub.insights import tasks as insights_tasks
from toolhub.quality import tasks as quality_tasks


def build_step(error=None):
    return mock.Mock(__qualname__="step", side_effect=error, return_value=None)


def build_database_error(cause):
    error = OperationalError()
    error.__cause__ = cause
    return error


@pytest.mark.parametrize("error", [KeyError("name"), build_database_error(LockNotAvailable())])
def test_failed_step_is_logged_and_later_steps_run(error):
    later_step = build_step()
    with mock.patch("toolhub.common.isolation.logger") as logger:
        run_isolated(build_step(error), later_step)
    assert (later_step.call_count, len(logger.method_calls)) == (1, 1)


@pytest.mark.parametrize("error", [Unavailable("down"), OperationalError(), build_database_error(AdminShutdown())])
def test_outage_propagates(error):
    with pytest.raises(type(error)):
        run_isolated(build_step(error))


@pytest.mark.parametrize(
    ("module", "task_name", "step_names"),
    [
        (
            execution_tasks,
            "run_maintenance",
            "ensure_partitions _delete_expired_rows SessionStore.clear_expired _drop_idle_totals delete_old_deliveries",
        ),
        (insights_tasks, "run_maintenance", "prune_minute_rollups send_checkpoint update_suggestions"),
        (jobs, "queue_due_work", "_delete_old_imports _requeue_lost_imports _queue_due_syncs"),
        (quality_tasks, "watch_rollouts", "check_rollouts shadows.evaluate_recent_traffic"),
    ],
)
def test_task_runs_last_step_after_earlier_steps_fail(monkeypatch, module, task_name, step_names):
    names = step_names.split()
    steps = [*(build_step(RuntimeError()) for _name in names[:-1]), build_step()]
    for name, step in zip(names, steps, strict=True):
        monkeypatch.setattr(f"{module.__name__}.{name}", step)
    task = getattr(module, task_name)
    getattr(task, "run", task)()
    assert [step.call_count for step in steps] == [1] * len(steps)


def test_worker_recovers_calls_and_writes_heartbeat_while_other_sweeps_fail(monkeypatch):
    runtime = mock.AsyncMock(tasks=BackgroundTasks())
    runtime.stores.database.fetch_rows.side_effect = runtime.stores.backlog.find_calls_to_close.side_effect = (
        Unavailable("down")
    )
    runtime.stores.backlog.find_stalled_sources.return_value = ["shop"]
    pipeline = mock.Mock(runtime=runtime)
    monkeypatch.setattr(process, "Runtime", lambda: runtime)
    monkeypatch.setattr(process, "Pipeline", lambda *arguments, **options: pipeline)

    async def run_first_sweeps():
        await process.WorkerLoop()._start_runtime(lambda pipeline: None)
        await asyncio.sleep(0)

    run_in_thread(asyncio.run, run_first_sweeps())
    pipeline.runner.start_polling.assert_called_once_with("shop")
    assert runtime.coordination.valkey.set.await_args.args[0] == process.HEARTBEAT_KEY
