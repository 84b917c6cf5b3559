"""Runs a server for as long as a check or a measurement takes. benches/ links to this file."""

import contextlib
import socket
import subprocess
import tempfile
import time
import urllib.request
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

# Long enough to download a small model.
START_SECONDS = 600


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as unused:
        return unused.getsockname()[1]


def is_healthy(url: str) -> bool:
    with contextlib.suppress(OSError), urllib.request.urlopen(f"{url}/health"):
        return True
    return False


@contextlib.contextmanager
def started(
    command: Sequence[str | Path], is_ready: Callable[[str], object]
) -> Iterator[tuple[subprocess.Popen[bytes], Path]]:
    """The process and its log, once `is_ready` holds for that log's text."""
    with tempfile.NamedTemporaryFile("ab") as output:
        process, log = subprocess.Popen(command, stdout=output, stderr=output), Path(output.name)
        try:
            deadline = time.monotonic() + START_SECONDS
            while not is_ready(log.read_text(errors="replace")):
                if process.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"{command[0]} did not start:\n{log.read_text()}")
                time.sleep(0.02)
            yield process, log
        finally:
            process.kill()
            process.wait()


@contextlib.contextmanager
def serving(*command: str | Path) -> Iterator[str]:
    """Runs `command --port PORT` and gives its URL once it is healthy."""
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    with started([*command, "--port", str(port)], lambda _: is_healthy(url)):
        yield url
