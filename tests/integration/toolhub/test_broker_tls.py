"""Connect Celery to a real Valkey server over TLS."""

import os
import subprocess
import sys

import pytest
import trustme

from benchmarks.harness import find_free_port, wait_until
from toolhub.embedded.programs import ensure_programs_installed

CONNECT = "from toolhub.celery import app; app.connection_for_write().ensure_connection(max_retries=0)"


@pytest.fixture(scope="module")
def tls_broker(tmp_path_factory):
    directory, authority, port = tmp_path_factory.mktemp("broker"), trustme.CA(), find_free_port()
    authority.cert_pem.write_to_path(directory / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(directory / "server.pem")
    options = f"--bind 127.0.0.1 --port 0 --tls-port {port} --tls-auth-clients no --logfile log"
    options += " --tls-cert-file server.pem --tls-key-file server.pem"
    with subprocess.Popen([ensure_programs_installed() / "valkey-server", *options.split()], cwd=directory) as server:
        wait_until(lambda: (directory / "log").exists() and "Ready" in (directory / "log").read_text())
        yield {"port": port, "ca": directory / "ca.pem"}
        server.kill()


@pytest.mark.parametrize(
    ("url", "is_ca_installed", "expected_error"),
    [
        ("rediss://127.0.0.1:{port}", False, "CERTIFICATE_VERIFY_FAILED"),
        ("rediss://localhost:{port}", True, "Hostname mismatch"),
        ("rediss://localhost:{port}?ssl_ca_certs={ca}", False, "Hostname mismatch"),
        ("rediss://127.0.0.1:{port}", True, None),
        ("rediss://127.0.0.1:{port}?ssl_ca_certs={ca}", False, None),
    ],
)
def test_celery_verifies_broker_certificate(tls_broker, url, is_ca_installed, expected_error):
    environment = os.environ | {"REDIS_URL": url.format(**tls_broker)}
    environment |= {"SSL_CERT_FILE": str(tls_broker["ca"])} if is_ca_installed else {}
    script = f"import django; django.setup(); {CONNECT}"
    result = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True)
    assert expected_error in result.stderr if expected_error else result.returncode == 0, result.stderr
