"""A server whose replies are scripted, for what the demo will not write or is too quick at.

Every GET goes on to a real server, so a browser gets the real page under its real policy.
"""

import contextlib
import json
import threading
import time
import urllib.request
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

Choice = dict[str, Any]
# No marker has this id.
TOKEN = 10**6
WORDS = ["So", " the", " sum", " is", " 76", ",", " but", " let", " me", " check", " again", "."]


def thinking(scores: list[float], per_second: float) -> Iterator[Choice]:
    began = time.monotonic()
    for index, score in enumerate(scores):
        time.sleep(max(0, began + index / per_second - time.monotonic()))
        text = ".\n\n" if index % 60 == 59 else WORDS[index % len(WORDS)]
        yield {
            "delta": {"reasoning": text},
            "token_ids": [TOKEN],
            "early_exit": {"scores": [score]},
        }


def answering(*pieces: str) -> Iterator[Choice]:
    for text in pieces:
        yield {"delta": {"content": text}, "token_ids": [TOKEN]}
    yield {"delta": {}, "finish_reason": "stop"}


def marked(choices: Iterable[Choice], markers: dict[str, int]) -> Iterator[Choice]:
    """Adds the tokens that open and close a thought."""
    was_thinking = False
    for choice in choices:
        if was_thinking != (is_thinking := "reasoning" in choice["delta"]):
            yield {"delta": {}, "token_ids": [markers["open" if is_thinking else "close"]]}
        was_thinking = is_thinking
        yield choice


@dataclass
class Scripted:
    url: str = ""
    reply: Callable[[], Iterable[Choice]] = lambda: answering("Done.")
    requests: list[dict[str, Any]] = field(default_factory=list)
    hung_up: threading.Event = field(default_factory=threading.Event)


@contextlib.contextmanager
def before(real_url: str) -> Iterator[Scripted]:
    script = Scripted()
    with urllib.request.urlopen(f"{real_url}/playground/settings") as settings:
        markers = json.load(settings)["markers"]

    class Handler(BaseHTTPRequestHandler):
        def begin(self, headers: Iterable[tuple[str, str]]) -> None:
            self.send_response_only(200)
            for name, value in headers:
                self.send_header(name, value)
            self.end_headers()

        def do_GET(self) -> None:
            with urllib.request.urlopen(real_url + self.path) as response:
                self.begin(response.headers.items())
                self.wfile.write(response.read())

        def do_POST(self) -> None:
            script.requests.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.begin([("Content-Type", "text/event-stream")])
            try:
                for choice in marked(script.reply(), markers):
                    self.wfile.write(f"data: {json.dumps({'choices': [choice]})}\n\n".encode())
                self.wfile.write(b"data: [DONE]\n\n")
            except ConnectionError:
                script.hung_up.set()

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        script.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield script
        finally:
            server.shutdown()
