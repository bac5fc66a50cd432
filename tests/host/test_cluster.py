import socket
import sys
from pathlib import Path

import pytest

from doctoragents_local.errors import DalError, InputError
from doctoragents_local.host.node import node
from doctoragents_local.sandbox import cluster
from tests.host.isolation import addresses, isolated, need

pytest.importorskip("ray._version")


@pytest.mark.slow
def test_two_nodes_on_loopback(tmp_path):
    need("openssl")
    inside = Path(__file__).with_name("inside_cluster.py")
    words = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", f"--basetemp={tmp_path / 'in'}"]
    done = isolated([*words, "--durations=9", inside], tmp_path / "trace", timeout=1500)
    assert done.returncode == 0, done.stdout + done.stderr
    print(done.stdout)
    reached = addresses(tmp_path / "trace")
    assert ("127.0.0.1", 6379) in reached
    assert {host for host, _ in reached} == {"127.0.0.1"}
    assert 53 not in {port for _, port in reached}


@pytest.fixture(autouse=True)
def token(tmp_path, monkeypatch):
    for name in ("RAY_AUTH_TOKEN", "RAY_USE_TLS"):
        monkeypatch.delenv(name, raising=False)
    path = tmp_path / "token"
    path.write_text("synthetic-token")
    path.chmod(0o600)
    monkeypatch.setenv("RAY_AUTH_TOKEN_PATH", str(path))
    return path


@pytest.fixture
def port():
    """Bound, so that it is nobody else's, but not listening."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]


@pytest.mark.parametrize(
    "address", ["auto", "local", "ray://127.0.0.1:1", "127.0.0.1", "127.0.0.1:70000", "0.0.0.0:1"]
)
def test_an_address_names_one_head(address):
    with pytest.raises(InputError, match="head's"):
        cluster.resolve(address)


def test_the_token_must_exist_and_be_private(token):
    token.chmod(0o644)
    with pytest.raises(InputError, match="chmod 600"):
        cluster.ray_settings("127.0.0.1")
    token.write_text("\n")
    with pytest.raises(InputError, match="must ask for a token"):
        cluster.ray_settings("127.0.0.1")


def test_authentication_and_telemetry_cannot_be_overridden(monkeypatch):
    monkeypatch.setenv("RAY_AUTH_MODE", "disabled")
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "1")
    monkeypatch.setenv("RAY_AUTH_TOKEN", "synthetic-secret")
    with socket.create_server(("127.0.0.1", 0)) as head:
        shown = str(node(f"127.0.0.1:{head.getsockname()[1]}"))
    assert "RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0" in shown
    assert "synthetic-secret" not in shown


def test_beyond_loopback_tls_is_required(monkeypatch):
    with pytest.raises(InputError, match="must use TLS"):
        cluster.ray_settings("192.0.2.1")
    monkeypatch.setenv("RAY_USE_TLS", "1")
    with pytest.raises(InputError, match="RAY_TLS_SERVER_CERT must name"):
        cluster.ray_settings("192.0.2.1")


def test_a_missing_head_and_a_taken_port_are_told_at_once(port):
    with pytest.raises(DalError, match="dal node --head"):
        cluster.ClusterSandbox([], f"127.0.0.1:{port}")
    with pytest.raises(InputError, match="Nothing can listen"):
        node(f"127.0.0.1:{port}", head=True)
