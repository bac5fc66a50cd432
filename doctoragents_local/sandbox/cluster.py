"""A sandbox whose workers run on the nodes of a Ray cluster."""

import json
import os
import re
import socket
from collections.abc import Sequence
from importlib.util import find_spec
from ipaddress import ip_address
from pathlib import Path

from doctoragents_local.errors import DalError, InputError
from doctoragents_local.sandbox.launch import ForkServer
from doctoragents_local.sandbox.messages import MIB, Plan
from doctoragents_local.sandbox.pool import Sandbox

JOIN_SECONDS = 300.0
TLS_FILES = ("RAY_TLS_SERVER_CERT", "RAY_TLS_SERVER_KEY", "RAY_TLS_CA_CERT")
NEEDS_TLS = (
    "is not on loopback, and tasks hold patient data, so the cluster must use TLS.\n"
    f"On every node set RAY_USE_TLS=1, {', '.join(TLS_FILES)}. docs/cluster.md shows how."
)
SPILLING = "RAY_automatic_object_spilling_enabled"
SETTINGS = {
    "RAY_AUTH_MODE": "token",  # In this mode Ray also refuses a cluster that asks for no token.
    "RAY_USAGE_STATS_ENABLED": "0",
    # Otherwise every process of Ray's aims a socket at 8.8.8.8 to learn its own address.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_grpc_enable_http_proxy": "0",
}
# The head is known to listen, so a failure to connect means other TLS settings, which no retry mends.
PATIENCE = {"RAY_NUM_REDIS_GET_RETRIES": "1", "RAY_py_gcs_connect_timeout_s": "10"}


class ClusterSandbox(Sandbox):
    """Runs tasks on a cluster's nodes, each of which confines them. This machine must be one of the nodes.

    Ray runs in a relay process, since it takes over signals and ends any process that loses its cluster.
    """

    def __init__(self, preload: Sequence[str], address: str, *, private: Sequence[Path] = ()) -> None:
        head = resolve(address)
        environment = {name: os.environ[name] for name in ("PATH", "HOME") if name in os.environ}
        environment |= ray_settings(head[0]) | PATIENCE
        reach(head)
        job = {"address": "{}:{}".format(*head), "private": [str(path.resolve()) for path in private]}
        plan = Plan("none", list(preload), [], "", 4096 * MIB)  # Each node makes its own.
        relay = ForkServer(plan, [], f"{__package__}.relay", environment | {"DAL_JOB": json.dumps(job)})
        try:
            greeting = relay.greeting(JOIN_SECONDS)
            if "refusal" in greeting:
                raise InputError(f"The cluster at {address} cannot be used. {greeting['refusal']}")
        except BaseException as error:
            relay.kill()
            relay.close()
            if isinstance(error, TimeoutError):
                raise DalError(f"The cluster at {address} does not answer. Restart its nodes.") from None
            raise
        self.nodes: int = greeting["nodes"]
        self._open(relay, greeting["confinement"], greeting["workers"])


def resolve(address: str) -> tuple[str, int]:
    """Return the head's IPv4 address and port. Ray's other forms, such as "auto", could name any cluster."""
    found = re.fullmatch(r"([A-Za-z0-9.-]+):([0-9]{1,5})", address)
    if not found or not 0 < int(found[2]) < 2**16:
        raise InputError("A cluster's address is its head's host and port, such as 10.0.0.5:6379.")
    try:
        host = socket.gethostbyname(found[1])
    except (OSError, UnicodeError):
        raise InputError(f"The cluster's host {found[1]} is not known here. Give its IPv4 address.") from None
    if ip_address(host).is_unspecified:
        raise InputError(f"{host} is no machine's address. Give the head's own.")
    return host, int(found[2])


def is_local(host: str) -> bool:
    """Whether Ray stays on loopback for this host. Given any other, even 127.0.0.2, it may not."""
    return host == "127.0.0.1"


def ray_settings(host: str) -> dict[str, str]:
    """Return the environment variables for a Ray process whose head is at `host`."""
    if not find_spec("ray"):
        raise InputError("A cluster needs Ray. Install the extra: pip install 'doctoragents-local[ray]'")
    return SETTINGS | _tls(host) | _token()


def reach(head: tuple[str, int]) -> None:
    """Fail at once if nothing answers at the head's address. Ray would go on trying for minutes."""
    try:
        socket.create_connection(head, timeout=10).close()
    except OSError as error:
        address = "{}:{}".format(*head)
        raise DalError(
            f"No cluster answers at {address} ({error.strerror or error}).\n"
            f"Start its head there with  dal node --head {address}"
        ) from None


def _tls(host: str) -> dict[str, str]:
    if os.environ.get("RAY_USE_TLS", "").lower() not in ("1", "true"):
        if not is_local(host):
            raise InputError(f"{host} {NEEDS_TLS}")
        return {}
    files = {name: Path(os.environ.get(name, "")).absolute() for name in TLS_FILES}
    for name, path in files.items():
        if not (path.is_file() and os.access(path, os.R_OK)):
            raise InputError(f"RAY_USE_TLS is set, so {name} must name a readable PEM file.")
    return {"RAY_USE_TLS": "1"} | {name: str(path) for name, path in files.items()}


def _token() -> dict[str, str]:
    if token := os.environ.get("RAY_AUTH_TOKEN", "").strip():
        return {"RAY_AUTH_TOKEN": token}
    path = Path(os.environ.get("RAY_AUTH_TOKEN_PATH") or Path.home() / ".ray/auth_token").absolute()
    if not (path.is_file() and path.read_bytes().strip()):
        raise InputError(
            f"A cluster must ask for a token, and {path} holds none.\nMake one, and copy it to every node:  "
            f"mkdir -p {path.parent} && (umask 077; openssl rand -hex 32 > {path})"
        )
    if path.stat().st_mode & 0o077:
        raise InputError(f"Whoever reads the cluster's token can read its tasks. Run  chmod 600 {path}")
    return {"RAY_AUTH_TOKEN_PATH": str(path)}
