"""Charges budgets in PostgreSQL before a call runs, so they are exact across processes and survive a Valkey restart."""

from datetime import timedelta
from decimal import Decimal
from typing import NamedTuple

import msgspec

from audit.records import Charge
from toolhub.common.batching import Batcher
from toolhub.execution.storage.database import Connection, Database

_LOCK = """
    INSERT INTO execution_budget AS b SELECT key, 0, 0, now() FROM unnest(%s::text[]) key ORDER BY key
    ON CONFLICT (key) DO UPDATE SET
        calls = CASE WHEN b.expires_at > now() THEN b.calls ELSE 0 END,
        cost = CASE WHEN b.expires_at > now() THEN b.cost ELSE 0 END
    RETURNING key, calls, cost
"""
_SAVE = """
    UPDATE execution_budget b
    SET calls = r.calls, cost = r.cost, expires_at = greatest(b.expires_at, now() + make_interval(secs => r.idle_s))
    FROM json_to_recordset(%s::json) AS r(key text, calls bigint, cost numeric, idle_s float8) WHERE b.key = r.key
"""


class BudgetCharge(NamedTuple):
    charge: Charge
    max_calls: int | None = None
    max_cost: Decimal | None = None
    # The budget resets after it has been unused for this duration.
    idle_timeout: timedelta = timedelta()


class _Balance(msgspec.Struct):
    key: str
    calls: int
    cost: Decimal
    idle_s: float = 0

    def can_cover(self, budget_charge: BudgetCharge) -> bool:
        return (
            budget_charge.max_calls is None or self.calls + budget_charge.charge.calls <= budget_charge.max_calls
        ) and (
            budget_charge.max_cost is None
            or not budget_charge.charge.cost
            or self.cost + budget_charge.charge.cost <= budget_charge.max_cost
        )


class BudgetStore:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._charges = Batcher(self._charge_batch)

    async def charge_budgets(self, budget_charges: list[BudgetCharge]) -> BudgetCharge | None:
        """Apply all `budget_charges` or none. Return the first that exceeds its budget, or None."""
        return await self._charges.submit_item(budget_charges)

    async def refund_charges(self, charges: list[Charge], *, calls: bool) -> None:
        refunds = [Charge(charge.budget, -charge.calls if calls else 0, -charge.cost) for charge in charges]
        if any(refund.calls or refund.cost for refund in refunds):
            await self._charges.submit_item([BudgetCharge(refund) for refund in refunds])

    async def _charge_batch(self, batch: list[list[BudgetCharge]]) -> list[BudgetCharge | None]:
        async def run_statements(connection: Connection) -> list[BudgetCharge | None]:
            cursor = await connection.execute(
                _LOCK,
                [list({budget_charge.charge.budget for budget_charges in batch for budget_charge in budget_charges})],
            )
            balances = {row[0]: _Balance(*row) for row in await cursor.fetchall()}
            results = [_apply_charges(budget_charges, balances) for budget_charges in batch]
            await connection.execute(_SAVE, [msgspec.json.encode(list(balances.values())).decode()])
            return results

        return await self._database.run_transaction(run_statements)


def _apply_charges(budget_charges: list[BudgetCharge], balances: dict[str, _Balance]) -> BudgetCharge | None:
    uncovered = next(
        (
            budget_charge
            for budget_charge in budget_charges
            if not balances[budget_charge.charge.budget].can_cover(budget_charge)
        ),
        None,
    )
    for budget_charge in budget_charges:
        balance = balances[budget_charge.charge.budget]
        balance.idle_s = max(balance.idle_s, budget_charge.idle_timeout.total_seconds())
        if uncovered is None:
            balance.calls = max(0, balance.calls + budget_charge.charge.calls)
            balance.cost = max(Decimal(0), balance.cost + budget_charge.charge.cost)
    return uncovered
