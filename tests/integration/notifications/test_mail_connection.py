import socket
import ssl

import pytest
import trustme
from aiosmtpd.controller import Controller
from aiosmtpd.handlers import Sink

from benchmarks.harness import find_free_port
from toolhub.common.addresses import AddressRejected
from toolhub.notifications.backends.base import ResolvedSpec
from toolhub.notifications.backends.email import _connect_smtp

HOST = "mail.example.test"


@pytest.fixture
def lookups(monkeypatch):
    """HOST resolves to the mail server once, and then to a loopback address where nothing listens."""
    hosts, resolve = [], socket.getaddrinfo

    def rebind_host(host, *arguments, **options):
        if host == HOST:
            hosts.append(host)
            host = "127.0.0.1" if len(hosts) == 1 else "127.0.0.2"
        return resolve(host, *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", rebind_host)
    return hosts


@pytest.fixture(params=["smtp", "smtps"])
def mail_server(request, tmp_path, monkeypatch):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert(HOST).configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    tls_option = {"ssl_context" if request.param == "smtps" else "tls_context": context}
    server = Controller(Sink(), hostname="127.0.0.1", port=find_free_port(), **tls_option)
    server.start()
    yield request.param, server.port
    server.stop()


def test_mail_uses_checked_address_and_verifies_host_name(mail_server, lookups):
    scheme, port = mail_server
    spec = ResolvedSpec(url="", username="hub", allow_private_network=True)
    with _connect_smtp(spec, scheme, HOST, port) as connection:
        assert (connection.sock.getpeername()[0], connection.sock.server_hostname) == ("127.0.0.1", HOST)
    assert lookups == [HOST]


def test_mail_rejects_private_address_by_default(mail_server, lookups):
    scheme, port = mail_server
    with (
        pytest.raises(AddressRejected),
        _connect_smtp(ResolvedSpec(url=""), scheme, HOST, port),
    ):
        pass
