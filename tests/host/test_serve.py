"""`dal serve`, with stand-ins for vllm and nvidia-smi."""

import json
import socket
import subprocess
import tempfile
from itertools import pairwise
from pathlib import Path

import pytest

from doctoragents_local.errors import DalError, InputError
from doctoragents_local.host.serve import serve as serving
from doctoragents_local.llm.connect import connect
from doctoragents_local.llm.fingerprint import unmarked
from tests.support import dal, dal_json, write_study

SAFE = {
    "VLLM_NO_USAGE_STATS": "1",
    "DO_NOT_TRACK": "1",
    "HF_HUB_OFFLINE": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    "VLLM_ALLOW_RUNTIME_LORA_UPDATING": "0",
    "VLLM_LOGGING_CONFIG_PATH": "",
}
ECHO = "import json, os, sys; print(json.dumps([sys.argv[1:], dict(os.environ), os.umask(0)])); sys.exit(7)"


@pytest.fixture(autouse=True)
def _stand_ins(program, cards):
    program("vllm", ECHO)


@pytest.fixture
def url():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return f"http://127.0.0.1:{free.getsockname()[1]}/v1"


def flags(launch):
    return dict(pairwise(launch.command))


def test_vllm_gets_the_safe_settings_whatever_the_environment_says(tmp_path, weights, url):
    careless = {
        "VLLM_NO_USAGE_STATS": "0",
        "VLLM_HOST_IP": "0.0.0.0",
        "VLLM_LOGGING_CONFIG_PATH": "verbose.json",
        "VLLM_ALLOW_RUNTIME_LORA_UPDATING": "1",
    }
    done = dal(tmp_path, "serve", "--model", weights(), "--url", url, "--", "--seed", 3, code=7, **careless)
    words, environment, umask = json.loads(done.stdout.splitlines()[-1])
    assert words[:2] == ["serve", weights()]
    assert {("--host", "127.0.0.1"), ("--max-model-len", "32768"), ("--seed", "3")} <= set(pairwise(words))
    assert "--enable-lora" not in words
    assert umask == 0o077
    assert environment.items() >= SAFE.items()


def test_the_study_names_the_model_and_the_address(tmp_path, small_weights, url):
    study = write_study(tmp_path / "study", subjects=5, more=f'[llm]\nmodel = "smollm2-135m"\nurl = "{url}"')
    shown = dal_json(study, "serve", "--dry-run", "--adapters")
    given = dict(pairwise(shown["command"]))
    assert (given["serve"], given["--served-model-name"]) == (str(small_weights), "smollm2-135m")
    assert (given["--max-model-len"], given["--max-lora-rank"], given["--max-loras"]) == ("8192", "32", "2")
    assert f":{given['--port']}/" in url
    assert shown["environment"]["VLLM_ALLOW_RUNTIME_LORA_UPDATING"] == "1"


def test_the_printed_command_is_the_one_that_runs(weights, url):
    launch = serving(weights(), url=url)
    by_shell = subprocess.run(str(launch), shell=True, capture_output=True).stdout
    with launch.start(stdout=subprocess.PIPE) as process:
        assert json.loads(process.stdout.read())[0] == json.loads(by_shell)[0] == launch.command[1:]


def test_only_a_cpu_reads_prompts_whole_and_keeps_adapters_out_of_batches(cards, weights, url):
    careful = {"--no-enable-chunked-prefill", "--max-num-seqs"}
    assert flags(serving(weights(), url=url, adapters=True))["--max-num-seqs"] == "1"
    assert careful & {*serving(weights(), url=url).command} == {"--no-enable-chunked-prefill"}
    cards(80)
    assert not careful & {*serving(weights(), url=url, adapters=True).command}


@pytest.mark.parametrize("shape", [{}, {"model_type": "gpt_oss", "num_hidden_layers": 24}])
def test_other_weights_in_one_folder_get_another_name_and_the_same_preset(weights, url, serve, shape):
    folder, server, found = weights(**shape), serve(), []
    for content in (b"before", b"before", b"tuned!"):
        Path(folder, "model.safetensors").write_bytes(content)
        name = flags(serving(folder, url=url))["--served-model-name"]
        server.models = [{"id": name, "root": folder, "max_model_len": 32768}]
        found.append(connect("vllm", found[0].name if found else folder, server.url))
    assert found[0].name == found[1].name != found[2].name
    assert {llm.preset.name for llm in found} == {"gpt-oss-20b" if shape else "my weights"}


def test_gpt_oss_keeps_its_own_schema_back_end(weights, url):
    launch = serving(weights(model_type="gpt_oss", num_hidden_layers=24), url=url)
    assert unmarked(flags(launch)["--served-model-name"]) == "gpt-oss-20b"
    assert "--structured-outputs-config" not in launch.command
    assert "guidance" in flags(serving(weights(), url=url))["--structured-outputs-config"]


@pytest.mark.parametrize(
    ("sizes", "gib", "visible", "spread"),
    [
        ([24], 13, None, (1, 1)),
        ([80] * 4, 15, None, (1, 4)),
        ([16] * 4, 15, None, (2, 2)),
        ([16] * 4, 30, None, (4, 1)),  # three would hold it, but cannot share 32 heads
        ([16, 80, 80], 15, "1,GPU-2a", (1, 2)),
    ],
)
def test_copies_fill_the_gpus(cards, weights, url, monkeypatch, sizes, gib, visible, spread):
    cards(*sizes)
    if visible:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    given = flags(serving(weights(gib), url=url))
    assert (int(given["--tensor-parallel-size"]), int(given["--data-parallel-size"])) == spread


def test_a_model_too_large_or_a_broken_driver_is_refused(cards, program, weights, url):
    cards(16)
    with pytest.raises(InputError, match="does not fit"):
        serving(weights(13), url=url)
    assert flags(serving(weights(13), url=url, gpus_per_copy=1))["--data-parallel-size"] == "1"
    program("nvidia-smi", "print('Driver/library version mismatch'); raise SystemExit(18)")
    with pytest.raises(DalError, match="version mismatch"):
        serving(weights(), url=url)


@pytest.mark.parametrize(
    "address", ["http://0.0.0.0:8000/v1", "https://192.0.2.1/v1", "https://127.0.0.1/v1", "8000"]
)
def test_it_never_faces_a_network(weights, address):
    with pytest.raises(InputError, match="only on loopback"):
        serving(weights(), url=address)


@pytest.mark.parametrize(
    "option",
    [
        "--host=::",
        "--hos",
        "--enable_log_requests",
        "--config",
        "--trust-remote-code",
        "--log-level=DEBUG",
        "--kv-events-config.publisher",
        "--logging_config.log_level=DEBUG",
    ],
)
def test_no_option_undoes_the_settings(weights, url, option):
    with pytest.raises(InputError, match="Leave it out"):
        serving(weights(), url=url, options=[option])


def test_a_socket_is_private_and_only_a_dead_one_is_replaced(weights):
    with tempfile.TemporaryDirectory() as short:
        path = Path(short, "run/llm.sock")
        assert flags(serving(weights(), url=f"unix://{path}"))["--uds"] == str(path)
        assert path.parent.stat().st_mode & 0o777 == 0o700
        with (
            socket.create_server(str(path), family=socket.AF_UNIX),
            pytest.raises(InputError, match="in use"),
        ):
            serving(weights(), url=f"unix://{path}")
        serving(weights(), url=f"unix://{path}")
        assert not path.exists()
        path.parent.chmod(0o755)
        with pytest.raises(InputError, match="Every user"):
            serving(weights(), url=f"unix://{path}")


def test_a_taken_port_and_missing_weights(tmp_path, weights, serve):
    with pytest.raises(InputError, match="Nothing can listen"):
        serving(weights(), url=serve().url)
    assert "dal models pull gpt-oss-20b" in dal(tmp_path, "serve", code=2, HF_HUB_CACHE=str(tmp_path)).stderr
