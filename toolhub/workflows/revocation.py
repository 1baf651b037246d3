"""Stops the runs, including paused ones, that a configuration change no longer permits."""

import asyncio
from itertools import batched

from toolhub.execution.domain.snapshot import Snapshot
from toolhub.execution.pipeline.pipeline import Pipeline
from toolhub.execution.services.call_actions import STOP_RUN

_BATCH_SIZE = 100
_OPEN_RUNS = "SELECT id::text FROM execution_opencall JOIN workflows_run USING (id) WHERE stage = 'sending'"


async def stop_run_if_denied(pipeline: Pipeline, run_id: str, snapshot: Snapshot) -> str:
    """Returns the denial's error code, or "". The stop is stored, so reverting the change does not undo it."""
    if code := await pipeline.find_run_denial(run_id, snapshot):
        await pipeline.runtime.stores.database.fetch_rows(STOP_RUN, [run_id])
    return code


class RevocationWatcher:
    """Checks every open run once per configuration generation, so that its held steps are cancelled immediately."""

    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline = pipeline
        self._checked_generation: int | None = None

    async def check_open_runs(self) -> None:
        runtime = self._pipeline.runtime
        snapshot = await runtime.stores.configuration.get_snapshot()
        if snapshot.generation == self._checked_generation:
            return
        errors: list[BaseException] = []
        for rows in batched(await runtime.stores.database.fetch_rows(_OPEN_RUNS), _BATCH_SIZE, strict=False):
            checks = (stop_run_if_denied(self._pipeline, run_id, snapshot) for (run_id,) in rows)
            results = await asyncio.gather(*checks, return_exceptions=True)
            errors += (result for result in results if isinstance(result, BaseException))
        # Raised last, so that one failing run blocks no later batch. The next interval checks all runs again.
        if errors:
            raise errors[0]
        self._checked_generation = snapshot.generation
