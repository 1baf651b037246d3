import asyncio
import threading

import pytest

from tests.support.scenario import run_in_thread
from toolhub.redaction.offloading import run_scan


@pytest.mark.parametrize(("length", "is_inline"), [(8192, True), (1 << 20, False)])
def test_only_a_large_value_is_scanned_off_the_event_loop(length, is_inline):
    async def compare_threads():
        return await run_scan({"text": "a" * length}, threading.get_ident) == threading.get_ident()

    assert run_in_thread(asyncio.run, compare_threads()) == is_inline
