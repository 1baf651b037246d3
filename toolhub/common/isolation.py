"""Keeps one failing step or row of a periodic task from blocking the others."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from django.db import InterfaceError, OperationalError
from kombu.exceptions import OperationalError as BrokerError

from toolhub.common.errors import Unavailable

# The SQLSTATE classes of a lost connection and of a server shutdown.
_OUTAGE_SQLSTATES = ("08", "57P")

logger = logging.getLogger(__name__)


@contextmanager
def isolate_failure(operation: str) -> Iterator[None]:
    """Log and suppress an exception. An outage propagates, because it would fail every later operation too.

    Inside a transaction, nest `transaction.atomic()` in this block, so that only this operation is rolled back.
    """
    try:
        yield
    except Unavailable, InterfaceError, BrokerError:
        raise
    except OperationalError as error:
        sqlstate = getattr(error.__cause__, "sqlstate", None)
        if sqlstate is None or sqlstate.startswith(_OUTAGE_SQLSTATES):
            raise
        logger.warning("%s failed with SQLSTATE %s.", operation, sqlstate)
    except Exception:
        logger.exception("%s failed.", operation)


def run_isolated(*steps: Callable[[], object]) -> None:
    for step in steps:
        with isolate_failure(step.__qualname__):
            step()
