"""Fields and triggers shared by the audit log tables."""

from typing import Any

import pgtrigger
from django.db import models

INSERT_ONLY = [pgtrigger.Protect(name="insert_only", operation=pgtrigger.Update | pgtrigger.Delete)]


class TransactionIdField(models.Field[Any, Any]):
    """Rows commit out of id order. A consumer that reads this column below `pg_snapshot_xmin` misses no row."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(
            **{
                **kwargs,
                "db_default": models.Func(models.Func(function="pg_current_xact_id"), function="audit_txid"),
                "editable": False,
            }
        )

    def db_type(self, connection: Any) -> str:
        return "xid8"
