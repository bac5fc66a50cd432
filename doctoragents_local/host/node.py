"""`dal node`: one node of a Ray cluster, with a token, without telemetry, and with nothing on disk."""

import socket
import sys

from doctoragents_local.errors import InputError
from doctoragents_local.host.launch import Launch, check_free
from doctoragents_local.sandbox import cluster, machine

SETTINGS = {
    cluster.SPILLING: "0",
    "RAY_enable_metrics_collection": "0",
    # Ray would keep a Python process waiting for each core. The sandbox has workers of its own.
    "RAY_enable_worker_prestart": "0",
    "RAY_prestart_worker_first_driver": "0",
}


def node(address: str, *, head: bool = False, cores: int | None = None) -> Launch:
    """Return the command that makes this machine the head at `address`, or a node of that head's cluster."""
    host, port = cluster.resolve(address)
    if cores is not None and cores < 0:
        raise InputError("A node offers 0 or more cores.")
    environment = cluster.ray_settings(host) | SETTINGS
    environment.pop("RAY_AUTH_TOKEN", None)  # It is inherited.
    if head:
        check_free(host, port)
        own, role = host, ["--head", f"--port={port}", "--disable-usage-stats", "--no-monitor"]
    else:
        cluster.reach((host, port))
        own, role = _own_address(host, port), [f"--address={host}:{port}"]
    offered = machine.usable_cores() if cores is None else cores
    options = [*role, f"--num-cpus={offered}", "--num-gpus=0", "--include-log-monitor=false"]
    command = [sys.executable, "-P", "-m", "doctoragents_local.sandbox.node", own, *options]
    return Launch(f"{host}:{port}", command, environment)


def _own_address(host: str, port: int) -> str:
    """Return the address by which this machine reaches the head."""
    with socket.socket(type=socket.SOCK_DGRAM) as route:
        route.connect((host, port))
        return str(route.getsockname()[0])
