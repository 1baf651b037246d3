import asyncio

from tests.support.scenario import run_in_thread
from toolhub.common.batching import Batcher
from toolhub.common.errors import Unavailable


def submit_items(flush_items, items):
    async def run_batch():
        batcher = Batcher(flush_items)
        return await asyncio.gather(*map(batcher.submit_item, items), return_exceptions=True)

    return run_in_thread(asyncio.run, run_batch())


def test_failing_item_does_not_fail_batch():
    async def flush_items(items):
        return [10 // item for item in items]

    results = submit_items(flush_items, [1, 2, 0, 5, 10])
    assert isinstance(results.pop(2), ZeroDivisionError)
    assert results == [10, 5, 2, 1]


def test_outage_fails_batch_without_retry():
    batches = []

    async def flush_items(items):
        batches.append(items)
        raise Unavailable("down")

    assert all(isinstance(result, Unavailable) for result in submit_items(flush_items, [1, 2, 3]))
    assert batches == [[1, 2, 3]]
