"""A mock upstream HTTP API on loopback that records requests and returns configured responses."""

import json
import socket
import threading
import time
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit


@dataclass
class RecordedRequest:
    method: str
    target: str
    headers: dict
    body: bytes
    at: float

    @property
    def path(self):
        return urlsplit(self.target).path

    @property
    def query(self):
        return parse_qs(urlsplit(self.target).query)

    @property
    def json(self):
        return json.loads(self.body)


@dataclass
class MockResponse:
    body: object = None
    status: int = 200
    headers: dict = field(default_factory=dict)
    delay: float = 0
    disconnect: bool = False
    body_delay: float = 0
    until: threading.Event | None = None


class MockService(ThreadingHTTPServer):
    request_queue_size = 512

    def __init__(self, port=0):
        super().__init__(("127.0.0.1", port), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests = []
        self.responses = {}
        self.active_count = self.max_active_count = 0
        self.lock = threading.Lock()
        self.closing = threading.Event()
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def set_responses(self, path, *responses):
        """Return `responses` for `path` in order, repeating the last. Each is a MockResponse or a function from the
        request to one.
        """
        self.responses[path] = list(responses)

    def get_requests(self, path=None):
        return [request for request in self.requests if path in (None, request.path)]

    def close(self):
        self.closing.set()
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        pass


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def send_mock_response(self):
        server = self.server
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        headers = {name.lower(): value for name, value in self.headers.items()}
        request = RecordedRequest(self.command, self.path, headers, body, time.monotonic())
        with server.lock:
            server.requests.append(request)
            server.active_count += 1
            server.max_active_count = max(server.max_active_count, server.active_count)
            responses = server.responses.get(request.path, [MockResponse({"ok": True})])
            response = responses.pop(0) if len(responses) > 1 else responses[0]
        response = response(request) if callable(response) else response
        server.closing.wait(response.delay)
        while response.until and not response.until.wait(0.02) and not server.closing.is_set():
            pass
        with server.lock:
            server.active_count -= 1
        if response.disconnect:
            self.connection.shutdown(socket.SHUT_RDWR)
            self.close_connection = True
            return
        is_raw = isinstance(response.body, bytes)
        content = response.body if is_raw else b"" if response.body is None else json.dumps(response.body).encode()
        self.send_response(response.status)
        content_type_header = {} if is_raw else {"Content-Type": "application/json"}
        for name, value in {**content_type_header, "Content-Length": len(content), **response.headers}.items():
            self.send_header(name, value)
        self.end_headers()
        server.closing.wait(response.body_delay)
        self.wfile.write(content)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = send_mock_response

    def log_message(self, *arguments):
        pass
