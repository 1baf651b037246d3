"""The contract of every entry in CHANNEL_BACKENDS, against servers on the loopback interface."""

import asyncio
import threading
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from aiosmtpd.controller import Controller

from benchmarks.harness import find_free_port
from tests.support.scenario import run_in_thread
from toolhub.notifications.backends.base import Message, ResolvedSpec
from toolhub.notifications.backends.registry import CHANNEL_BACKENDS
from toolhub.notifications.specs import ChannelSpec
from toolhub.upstreams.http.transport import Transport

MESSAGE = Message("1", datetime.now(UTC), "ada@example.com", "test", "A title", "A text", "https://hub.test/a", {})


class Receiver:
    """Records each HTTP body or email, and rejects it if `is_failing`."""

    def __init__(self):
        self.bodies, self.is_failing = [], False

    async def handle_DATA(self, server, session, envelope):
        self.bodies.append(envelope.content.decode())
        return "451 Try again" if self.is_failing else "250 OK"

    def serve_smtp(self):
        server = Controller(self, hostname="127.0.0.1", port=find_free_port())
        server.start()
        yield server.port
        server.stop()

    def serve_http(self):
        receiver = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                receiver.bodies.append(self.rfile.read(int(self.headers["content-length"])).decode())
                self.send_response(503 if receiver.is_failing else 200)
                self.send_header("content-type", "application/json")
                self.end_headers()
                self.wfile.write(b'{"code": 0, "errcode": 0}')

        with HTTPServer(("127.0.0.1", 0), Handler) as server:
            threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
            yield server.server_port
            server.shutdown()


@pytest.fixture(params=CHANNEL_BACKENDS)
def backend(request):
    return ChannelSpec.parse({"name": "channel", "kind": request.param, "url": "x"}).backend


@pytest.fixture
def receiver():
    return Receiver()


@pytest.fixture
def spec(backend, receiver):
    scheme = backend.url_schemes[0]
    for port in getattr(receiver, f"serve_{scheme}")():
        yield ResolvedSpec(
            url=f"{scheme}://127.0.0.1:{port}",
            secret="whsec_" + "abcd" * 8 if backend.uses_secret else "",
            allow_private_network=True,
            sender="hub@example.com" if backend.has_recipients else None,
        )


def send_message(backend, spec):
    async def send_and_close():
        transport = Transport()
        try:
            return await backend.send_delivery(transport, spec, MESSAGE)
        finally:
            await transport.close()

    return run_in_thread(asyncio.run, send_and_close())


def test_validation_accepts_valid_spec_and_rejects_invalid_url(backend, spec):
    assert (
        list(backend.validate_spec(spec)) == list(backend.validate_spec(spec._replace(url=backend.example_url))) == []
    )
    for url in ("", "ftp://example.com", spec.url.replace("://", "://user:password@")):
        assert [problem.path for problem in backend.validate_spec(spec._replace(url=url))] == [("url",)]


def test_delivery_contains_notice_and_no_secret(backend, spec, receiver):
    assert backend.batch_size >= 1
    assert send_message(backend, spec) is None
    [body] = receiver.bodies
    assert all(text in body for text in (MESSAGE.title, MESSAGE.text, MESSAGE.link))
    assert "whsec_" not in body


def test_temporary_error_is_retryable_failure(backend, spec, receiver):
    receiver.is_failing = True
    failure = send_message(backend, spec)
    assert (bool(failure.reason), failure.is_final, len(receiver.bodies)) == (True, False, 1)


def test_private_address_is_rejected_by_default(backend, spec, receiver):
    assert "private" in send_message(backend, spec._replace(allow_private_network=False)).reason
    assert receiver.bodies == []
