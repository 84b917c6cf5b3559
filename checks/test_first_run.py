"""What a new user meets first: help, completions, and failures that say what to do next."""

import contextlib
import fcntl
import os
import shlex
import socket
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer, SimpleHTTPRequestHandler

import pexpect
import pytest
from conftest import BINARY, ROOT, SUMMARY_URL
from serving import started


def run(*arguments, **environment):
    command = [BINARY, *arguments]
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)


@pytest.mark.parametrize(
    "command", ["--help", "serve", "chat", "fit", "collect", "eval", "check", "draft-table"]
)
def test_the_examples_in_the_help_use_real_commands_and_flags(command):
    _, *examples = run(command, "--help").stdout.split("\nExamples")[1].strip().splitlines()
    assert len(examples) > 1
    for example in examples:
        _, *words = shlex.split(example.strip().split("   ")[0].split(" < ")[0])
        result = run(*words, "--help")
        assert result.returncode == 0, result.stderr


@pytest.mark.parametrize(
    ("shell", "flags", "start"),
    [
        ("bash", ["--norc"], "true"),
        ("zsh", ["--no-rcs"], "autoload compinit; compinit -D"),
        ("fish", ["--no-config"], "true"),
    ],
)
def test_a_shell_completes_commands_flags_and_values(tmp_path, shell, flags, start):
    """The line that loads them is the help's own, and the keys go through a terminal."""
    examples = run("completions", "--help").stdout.split("Examples:")[1].splitlines()
    [load] = [line.strip().split("   ")[0] for line in examples if f"completions {shell}" in line]
    path = f"{BINARY.parent}:{os.environ['PATH']}"
    environment = {"TERM": "xterm", "PATH": path, "HOME": str(tmp_path)}
    with pexpect.spawn(shell, flags, env=environment, cwd=tmp_path, encoding="utf-8") as child:
        child.sendline(f"{start}; {load}")
        for typed, word in [
            ("se", "serve"),
            ("serve --exit-t", "--exit-threshold"),
            ("chat --exit-mode ob", "observe"),
            ("draft-table --tok", "--tokenizer"),
        ]:
            # Ctrl-A goes to the start of the completed line.
            child.sendline(f"terminator-llm {typed}\t\x01printf '<%s>' ")
            child.expect_exact(f"<{word}>")


@contextlib.contextmanager
def hub_port(handler):
    with HTTPServer(("127.0.0.1", 0), handler) as hub:
        threading.Thread(target=hub.serve_forever, args=(0.02,), daemon=True).start()
        yield hub.server_port
        hub.shutdown()


def serve_from(port, folder, *settings):
    hub = [f"HF_ENDPOINT=http://127.0.0.1:{port}", f"HF_HOME={folder}", *settings]
    return ["env", "-i", *hub, BINARY, "serve", "--port=0", "--device=cpu", "someone/Model"]


def refusal(command):
    result = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert result.returncode == 1
    return result.stderr


@pytest.mark.parametrize(
    ("status", "code", "advice"),
    [
        (401, "GatedRepo", "accept its terms and set HF_TOKEN"),
        (403, "GatedRepo", "accept its terms and set HF_TOKEN"),
        (404, "RepoNotFound", "Check the spelling"),
    ],
)
def test_a_gated_or_misspelt_model(tmp_path, status, code, advice):
    class Hub(BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_response_only(status)
            self.send_header("X-Error-Code", code)
            self.end_headers()

        do_GET = do_HEAD

    with hub_port(Hub) as port:
        assert advice in refusal(serve_from(port, tmp_path))


def test_no_network(tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        message = refusal(serve_from(closed.getsockname()[1], tmp_path))
    assert "Connection refused" in message and "Check the network" in message


def test_a_network_that_never_answers(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        message = refusal(serve_from(silent.getsockname()[1], tmp_path, "HF_HUB_ETAG_TIMEOUT=1"))
    assert "no answer in 1 s. Check the network" in message


def test_a_replica_waits_for_the_download_of_another(tmp_path):
    class Hub(SimpleHTTPRequestHandler):
        def translate_path(self, path):
            return os.fspath(ROOT / "demo" / os.path.basename(path))

        def end_headers(self):
            self.send_header("ETag", f'"{os.path.basename(self.path)}"')
            self.send_header("X-Repo-Commit", "0" * 40)
            super().end_headers()

    locks = tmp_path / "hub/.locks/models--someone--Model"
    locks.mkdir(parents=True)
    with hub_port(Hub) as port, (locks / "model.safetensors.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)

        def is_ready(log):
            if "waiting for another process" in log:
                lock.close()
            return SUMMARY_URL.search(log)

        with started(serve_from(port, tmp_path), is_ready):
            assert lock.closed


def test_a_gpu_machine_is_told_that_the_build_lacks_cuda(tmp_path, demo):
    if "this build has no CUDA" not in demo.log.read_text():
        pytest.skip("this build has CUDA")
    ask, path = ["chat", "--prompt=1 + 1"], os.fspath(tmp_path)
    assert run(*ask, PATH=path).stderr == ""
    (tmp_path / "nvidia-smi").touch()
    assert "--features cuda" in run(*ask, PATH=path).stderr
    assert run(*ask, "--device=cpu", PATH=path).stderr == ""
