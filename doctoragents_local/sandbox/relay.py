"""Stands in for the fork server, and passes each task on to a free worker of a Ray cluster."""

import json
import logging
import os
import socket
import threading
from dataclasses import dataclass
from typing import Any, NoReturn

import ray
from ray.exceptions import AuthenticationError, RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from doctoragents_local.errors import DalError
from doctoragents_local.sandbox import messages
from doctoragents_local.sandbox.cluster import NEEDS_TLS, is_local
from doctoragents_local.sandbox.confine import die_with_parent
from doctoragents_local.sandbox.messages import Plan
from doctoragents_local.sandbox.node import Node, versions

MAX_LOSSES = 3  # nodes that one task may outlive


@dataclass(eq=False)
class Member:
    host: str
    actor: Any
    workers: int
    head: bool
    busy: int = 0


class ClusterMembers:
    """The nodes that are alive. A task whose node is lost runs again on another."""

    def __init__(self, members: list[Member]) -> None:
        self._alive = members
        self._change = threading.Condition()

    def run(self, *task: object) -> tuple[str, Any]:
        """Run the task on the least busy node, and return what its `Node.run` does."""
        for _ in range(MAX_LOSSES):
            member = self._take()
            try:
                kind, value = ray.get(member.actor.run.remote(*task))
            except RayError as error:
                kind, value = "stopped", type(error).__name__
            with self._change:
                member.busy -= 1
                if kind == "stopped" and member in self._alive:
                    self._alive.remove(member)
                self._change.notify_all()
                if kind != "stopped":
                    return kind, value
                if not self._alive:
                    break
        raise DalError(f"The cluster lost its node {member.host} ({value}). Start it, and use --resume.")

    def _take(self) -> Member:
        with self._change:
            self._change.wait_for(lambda: any(member.busy < member.workers for member in self._alive))
            member = min(self._alive, key=lambda member: member.busy / member.workers)
            member.busy += 1
            self._alive.remove(member)
            self._alive.append(member)  # Among equals, each has its turn.
            return member


def serve(plan: Plan, control: socket.socket, _: int) -> None:
    """Join the cluster, greet the parent, and pass on its tasks until it hangs up."""
    die_with_parent()  # Ray then ends the actors, and their workers die with them.
    try:
        members, confinement = _join(plan, **json.loads(os.environ["DAL_JOB"]))
    except DalError as error:
        control.send(json.dumps({"refusal": str(error)}).encode())
        return
    workers = sum(member.workers for member in members)
    control.send(json.dumps({"confinement": confinement, "workers": workers, "nodes": len(members)}).encode())
    cluster = ClusterMembers(members)
    while (message := socket.recv_fds(control, 64, 4))[0]:
        threading.Thread(target=_relay, args=(cluster, float(message[0]), *message[1]), daemon=True).start()


def _relay(
    cluster: ClusterMembers, seconds: float, request: int, reply: int, prints: int, verdict: int
) -> None:
    os.close(prints)
    try:
        with os.fdopen(request, "rb") as given, os.fdopen(reply, "wb") as file:
            kind, value = cluster.run(*messages.read(given), seconds)
            if kind == "result":
                messages.write(file, {}, value)
        os.write(verdict, json.dumps([0, value if kind == "failure" else None, False]).encode())
        os.close(verdict)
    except DalError as error:
        _end(str(error))
    except BaseException as error:  # or the parent would wait for ever
        _end(f"A task could not be passed to the cluster ({type(error).__name__}).")


def _join(plan: Plan, address: str, private: list[str]) -> tuple[list[Member], str]:
    """Connect to the cluster and check every node, before any data is sent."""
    try:
        ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
    except AuthenticationError:
        raise DalError(
            "It has another token, or asks for none.\nStart every node with  dal node  and the same token."
        ) from None
    except (ConnectionError, RuntimeError):
        raise DalError(
            "This machine is none of its nodes, or the job has other TLS settings or another Ray.\n"
            f"Run  dal node {address}  here, as the job's user and with its RAY_ variables."
        ) from None
    members = [_member(node) for node in ray.nodes() if node["Alive"]]  # type: ignore[no-untyped-call]
    opening = [member.actor.open.remote(plan.preload, private, member.workers) for member in members]
    ours = versions()
    found = {_admit(member, facts, ours) for member, facts in zip(members, opening, strict=True)}
    if not (working := [member for member in members if member.workers]):
        raise DalError("No node offers a core. Start one with  dal node")
    return working, "bubblewrap" if "bubblewrap" in found else "landlock"


def _member(node: dict[str, Any]) -> Member:
    host, resources = node["NodeManagerAddress"], node["Resources"]
    if not is_local(host) and "RAY_USE_TLS" not in os.environ:
        raise DalError(f"Its node {host} {NEEDS_TLS}")
    workers = int(resources.get("CPU", 0))
    actor = ray.remote(Node).options(
        num_cpus=0,
        max_concurrency=workers + 1,
        scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], soft=False),
    )
    return Member(host, actor.remote(), workers, "node:__internal_head__" in resources)


def _admit(member: Member, opening: Any, ours: dict[str, str]) -> str | None:
    """Check a node's versions and settings, and return its confinement."""
    try:
        facts: dict[str, Any] = ray.get(opening)
    except RayError:
        raise DalError(
            f"dal does not start on {member.host}. Install the same bundle on every node."
        ) from None
    if member.head and facts["telemetry"]:
        raise DalError("Its head sends usage statistics.\nStart it with  dal node --head")
    theirs = facts["versions"]
    if other := [
        f"{name} {theirs.get(name)}, not {own}" for name, own in ours.items() if theirs.get(name) != own
    ]:
        raise DalError(
            f"Results would differ on {member.host}, which has {'; '.join(other)}.\n"
            "Install the same bundle on every node."
        )
    if "refusal" in facts:
        raise DalError(f"On {member.host}: {facts['refusal']}")
    return facts.get("confinement")


def _end(reason: str) -> NoReturn:
    """Exit, with the reason as the last line, which the parent reads."""
    os.write(2, f"\n{reason}\n".encode())
    os._exit(1)
