"""Two Ray nodes on loopback. test_cluster.py runs this file in a network namespace."""

import json
import os
import socket
import subprocess
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest

from doctoragents_local import Study
from doctoragents_local.errors import DalError, InputError
from doctoragents_local.host.node import node
from doctoragents_local.sandbox import WorkerError
from doctoragents_local.sandbox.cluster import SPILLING, ClusterSandbox
from tests.support import command, write_study

assert [name for _, name in socket.if_nameindex()] == ["lo"]

ADDRESS = "127.0.0.1:6379"
TASKS = Path(__file__).parents[1] / "sandbox"
CERTIFICATE = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1 -subj /CN=dal"


@pytest.fixture(scope="module", autouse=True)
def settings(tmp_path_factory):
    folder = tmp_path_factory.mktemp("keys")
    (folder / "token").write_text("synthetic-token")
    (folder / "token").chmod(0o600)
    names = ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", "key", "-out", "cert"]
    subprocess.run([*CERTIFICATE.split(), *names], cwd=folder, check=True, capture_output=True)
    files = {
        "AUTH_TOKEN_PATH": "token",
        "TLS_SERVER_KEY": "key",
        "TLS_SERVER_CERT": "cert",
        "TLS_CA_CERT": "cert",
    }
    with pytest.MonkeyPatch.context() as patch:
        for name, file in files.items():
            patch.setenv(f"RAY_{name}", str(folder / file))
        patch.setenv("RAY_USE_TLS", "1")
        patch.setenv("PYTHONPATH", str(TASKS), prepend=os.pathsep)
        yield


@contextmanager
def running(words, **environment):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(
        words, env=os.environ | environment | {"PYTHONUNBUFFERED": "1"}, **options
    ) as process:
        try:
            said = []
            while "Ray runtime started" not in "".join(said):
                said.append(process.stdout.readline())
                assert said[-1], "".join(said)
            yield psutil.Process(process.pid)
        finally:
            process.terminate()
            process.communicate()


@pytest.fixture(scope="module")
def nodes():
    with (
        running(command(".", "node", ADDRESS, "--head", "--cores", 1)) as head,
        running(command(".", "node", ADDRESS, "--cores", 2)) as other,
    ):
        yield head, other
        started = [*head.children(recursive=True), *other.children(recursive=True)]
    assert not psutil.wait_procs(started, timeout=120)[1]
    assert not list(Path("/dev/shm").glob("dal-*"))


def start(box, source, seconds=60, **names):
    return box.submit(
        "sandbox_tasks:execute", {"source": source, "names": names}, {}, seconds=seconds, trusted=True
    )


def result(future):
    return json.loads(future.result()["result"])


def servers(process):
    """A node's fork server, and its workers."""
    found = []
    for child in process.children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            found += [child] * ("-BPs" in child.cmdline())
    return found


@pytest.mark.parametrize(("job", "learner"), [("validate", "logistic"), ("optimize", "boosting")])
def test_results_are_the_same_as_locally(nodes, tmp_path, job, learner):
    def run(name, cluster=""):
        more = f'[model]\nlearners = ["{learner}"]\n{cluster}'
        with Study.open(write_study(tmp_path / name, variables=3, more=more)) as study:
            if job == "validate":
                found = study.validate(folds=2, backend="none", steps=1)
                return found.estimate, found.folds
            return study.optimize(backend="none", steps=0).estimate, study.predict().rows()

    before = actors()
    assert run("there", f'[cluster]\naddress = "{ADDRESS}"') == run("here")
    assert actors() == before + 2


def actors():
    """How many have been started on the nodes, by Ray's logs."""
    folders = list(Path("/dev/shm").glob("dal-*"))
    assert [folder.stat().st_mode & 0o077 for folder in folders] == [0, 0]
    logs = [log for folder in folders for log in folder.glob("ray/session_2*/logs/*.out")]
    return sum(b"actor_name:Node" in log.read_bytes() for log in logs)


def test_another_token_is_refused(nodes, monkeypatch):
    monkeypatch.setenv("RAY_AUTH_TOKEN", "another")
    with pytest.raises(InputError, match="another token"):
        ClusterSandbox([], ADDRESS)


def test_a_node_with_other_libraries_is_refused(nodes, tmp_path, monkeypatch):
    (tmp_path / "polars-0.1.dist-info").mkdir()
    (tmp_path / "polars-0.1.dist-info/METADATA").write_text("Name: polars\nVersion: 0.1\n")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(InputError, match=r"Results would differ .* polars .*, not 0\.1"):
        ClusterSandbox([], ADDRESS)


def test_tasks_are_confined_on_both_nodes_and_outlive_one(nodes, tmp_path):
    cohort = tmp_path / "cohort.csv"
    cohort.write_text("synthetic,1")
    with ClusterSandbox(["sandbox_tasks"], ADDRESS) as box:
        assert (box.nodes, box.workers) == (2, 3)
        parents = {result(start(box, "import os; result = os.getppid()")) for _ in range(4)}
        assert [len(parents & {server.pid for server in servers(node)}) for node in nodes] == [1, 1]
        listening = {link.laddr.ip for link in psutil.net_connections() if link.status == "LISTEN"}
        assert {host.removeprefix("::ffff:") for host in listening} == {"127.0.0.1"}
        for source in ("open(path)", "import socket; socket.socket()"):
            for _ in nodes:
                with pytest.raises(WorkerError, match="the sandbox denies"):
                    start(box, source, path=str(cohort)).result()
        with pytest.raises(WorkerError, match="time limit"):
            start(box, "while True: pass", seconds=0.1).result()
        with pytest.raises(WorkerError, match="P0042"):
            start(box, "raise ValueError('P0042' + 'µ' * 9000)").result()
        logs = [file for file in Path("/dev/shm").rglob("*") if file.is_file()]
        assert logs
        assert not any(b"P0042" in file.read_bytes() for file in logs)
        large = os.urandom(20_000_000)
        echo = {"source": "outputs = inputs", "names": {}}
        assert (
            box.submit("sandbox_tasks:execute", echo, {"x": large}, seconds=60, trusted=False).result()["x"]
            == large
        )

        slow = [start(box, f"import time; time.sleep(1); result = {i}") for i in range(4)]
        servers(nodes[1])[0].parent().kill()
        assert list(map(result, slow)) == [0, 1, 2, 3]
        servers(nodes[0])[0].parent().kill()
        with pytest.raises(DalError, match="lost its node"):
            start(box, "pass").result()


def test_closing_ends_the_work_on_every_node(nodes):
    with ClusterSandbox(["sandbox_tasks"], ADDRESS) as box:
        start(box, "pass").result()
        endless = start(box, "import time; time.sleep(600)", seconds=600)
        assert all(map(servers, nodes))
    assert endless.cancelled() or endless.exception()
    for _ in range(1200):
        if not any(map(servers, nodes)):
            return
        time.sleep(0.1)
    pytest.fail("a sandbox is still running")


@pytest.mark.parametrize(
    ("setting", "refusal"),
    [
        ({"RAY_AUTH_MODE": "disabled"}, "asks for none"),
        ({"RAY_USAGE_STATS_ENABLED": "1"}, "usage statistics"),
        ({SPILLING: "1"}, "to disk"),
    ],
)
def test_a_careless_cluster_is_refused(setting, refusal):
    launch = node("127.0.0.1:6380", head=True, cores=1)  # It leaves out the process that would report.
    words = [word for word in launch.command if word != "--disable-usage-stats"]
    with running(words, **launch.environment | setting), pytest.raises(InputError, match=refusal):
        ClusterSandbox([], launch.address)
