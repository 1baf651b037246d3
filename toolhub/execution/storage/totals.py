"""Counts and sums over time windows. A call is evaluated while its totals are locked, so they are exact."""

from collections.abc import Callable
from decimal import Decimal
from typing import Any, NamedTuple

import msgspec

from toolhub.common.batching import Batcher
from toolhub.common.exact_json import EXACT_CONTEXT, narrow_decimal
from toolhub.execution.storage.database import Connection, Database

_LOCK = """
    INSERT INTO execution_runningtotal AS t (key, amount, expires_at)
    SELECT key, 0, now() + make_interval(secs => within_s)
    FROM json_to_recordset(%(windows)s::json) AS r(key text, within_s float8) ORDER BY key
    ON CONFLICT (key) DO UPDATE SET expires_at = excluded.expires_at
"""
# An open call remains in its totals regardless of its age.
_SWEEP = """
    WITH gone AS (
        DELETE FROM execution_totalentry e USING json_to_recordset(%(windows)s::json) AS r(key text, within_s float8)
        WHERE e.key = r.key AND e.at < now() - make_interval(secs => r.within_s)
            AND NOT EXISTS (SELECT FROM execution_opencall WHERE id = e.call_id)
        RETURNING e.key, e.amount
    )
    SELECT key, amount - coalesce((SELECT sum(amount) FROM gone WHERE gone.key = t.key), 0)
    FROM execution_runningtotal t WHERE key = ANY(%(keys)s)
"""
_SAVE = """
    WITH entries AS (
        INSERT INTO execution_totalentry (key, call_id, amount, at)
        SELECT r.*, now() FROM json_to_recordset(%s::json) AS r(key text, call_id uuid, amount numeric)
    )
    UPDATE execution_runningtotal t SET amount = r.value::numeric FROM json_each_text(%s::json) r WHERE t.key = r.key
"""
# The next call that uses the total deletes the entry.
_VOID = "UPDATE execution_totalentry SET at = 'epoch' WHERE call_id = %s"


class TotalShare(NamedTuple):
    """The amount that one call adds to one total."""

    key: str
    amount: Decimal
    within_s: int


class _Evaluation(NamedTuple):
    call_id: str | None
    increments: list[TotalShare]
    evaluate: Callable[[dict[str, float | Decimal]], Any]


class TotalStore:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._evaluations = Batcher(self._evaluate_batch)

    async def evaluate_totals[T](
        self, increments: list[TotalShare], evaluate: Callable[[dict[str, float | Decimal]], T], *, count_as: str | None
    ) -> T:
        """Call `evaluate` with the totals, including `increments`. Unless it raises, store them under the call id
        `count_as`.
        """
        result: T | Exception = await self._evaluations.submit_item(_Evaluation(count_as, increments, evaluate))
        if isinstance(result, Exception):
            raise result
        return result

    async def revert_totals(self, call_id: str) -> None:
        await self._database.fetch_rows(_VOID, [call_id])

    async def _evaluate_batch(self, evaluations: list[_Evaluation]) -> list[Any]:
        windows = {
            increment.key: increment._asdict() for evaluation in evaluations for increment in evaluation.increments
        }
        parameters = {"windows": _encode_json(list(windows.values())), "keys": list(windows)}

        async def run_statements(connection: Connection) -> list[Any]:
            await connection.execute(_LOCK, parameters)
            sums = {row[0]: row[1] for row in await (await connection.execute(_SWEEP, parameters)).fetchall()}
            entries: list[dict[str, Any]] = []
            results = [_run_evaluation(evaluation, sums, entries) for evaluation in evaluations]
            await connection.execute(_SAVE, [_encode_json(entries), _encode_json(sums)])
            return results

        return await self._database.run_transaction(run_statements)


def _run_evaluation(evaluation: _Evaluation, sums: dict[str, Decimal], entries: list[dict[str, Any]]) -> Any:
    try:
        result = evaluation.evaluate(
            {
                increment.key: narrow_decimal(EXACT_CONTEXT.add(sums[increment.key], increment.amount))
                for increment in evaluation.increments
            }
        )
    except Exception as error:
        return error
    for increment in evaluation.increments if evaluation.call_id else ():
        sums[increment.key] = EXACT_CONTEXT.add(sums[increment.key], increment.amount)
        entries.append({"key": increment.key, "call_id": evaluation.call_id, "amount": increment.amount})
    return result


def _encode_json(value: object) -> str:
    return msgspec.json.encode(value).decode()
