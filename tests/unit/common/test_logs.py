import asyncio
import logging


def test_asyncio_logger_drops_only_shielded_cancellations(caplog):
    for error in (asyncio.CancelledError(), ValueError()):
        logging.getLogger("asyncio").error("%s exception in shielded future", type(error).__name__, exc_info=error)
    assert caplog.messages == ["ValueError exception in shielded future"]
