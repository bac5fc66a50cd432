"""A real bundle, installed and used by a user who is not root, where there is only loopback."""

import json
import os
import sys
import tempfile
import time
from pathlib import Path

import pytest

from tests.host.isolation import addresses, isolated, unprivileged
from tests.support import dal_json, edit_table


def test_the_trace_shows_a_connection(tmp_path):
    source = """if True:
        import socket
        assert [name for _, name in socket.if_nameindex()] == ["lo"]
        with socket.create_server(("127.0.0.1", 8000)), socket.socket(type=socket.SOCK_DGRAM) as udp:
            socket.create_connection(("127.0.0.1", 8000)).close()
            udp.bind(("127.0.0.1", 8001))
            udp.sendto(b"", ("127.0.0.1", 8001))
    """
    assert isolated([sys.executable, "-c", source], tmp_path / "trace").returncode == 0
    assert addresses(tmp_path / "trace") == {("127.0.0.1", 8000), ("127.0.0.1", 8001)}


@pytest.mark.slow
def test_the_whole_job_needs_no_network(tmp_path):
    become, python = unprivileged()
    with tempfile.TemporaryDirectory(dir="/tmp") as scratch:
        home = Path(scratch)
        home.chmod(0o777)

        def offline(*words):
            # Nothing that tells a library to stay offline is inherited.
            environment = {"PATH": f"{os.defpath}:/usr/sbin", "HOME": scratch}
            begun = time.monotonic()
            done = isolated([*become, *words], tmp_path / "trace", cwd=home, env=environment)
            assert done.returncode == 0, done.stdout + done.stderr
            assert addresses(tmp_path / "trace") == set(), words
            print(*words, f"tried no address in {time.monotonic() - begun:.0f} s")
            return done.stdout

        def dal(*words):
            return json.loads(offline(home / "opt/bin/dal", *words, "--json"))

        made = dal_json(home, "bundle", home / "bundle", "--extra", "transformers", "--model", "smollm2-135m")
        offline(python, "bundle/install.py", "opt", "--sha256", made["sha256"])
        demo = dal("demo", "study", "--steps", 1)
        assert (demo["search"]["model"], demo["search"]["steps"]) == ("smollm2-135m", 1)
        assert demo["estimate"]["low"] > 0.6
        assert (home / "study/dal.duckdb").stat().st_uid != 0
        assert dal("-C", "study", "doctor", "--model", "smollm2-135m")["healthy"]
        edit_table(home / "study/cohort.csv", lambda cohort: cohort[:-3])
        releases = len(list(home.glob("study/releases/0*")))
        dal("-C", "study", "retrain")
        assert len(list(home.glob("study/releases/0*"))) == releases + 1
        assert dal("-C", "study", "predict")["rows"] > 100
        assert "<svg" in Path(dal("-C", "study", "report", "--refits", 2)["path"]).read_text()
