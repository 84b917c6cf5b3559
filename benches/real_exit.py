#!/usr/bin/env python3
"""The exit on a running server with a real model, as a client meets it.

answer    The time to the whole answer with the server's exit and without, one request at a time.
overhead  What trials that never pass add to the time of the same tokens, gated or not.
others    Prompts that are not sums. It prints each reply that was cut beside its uncut twin.
"""

import argparse
import json
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

Json = dict[str, Any]
OFF = {"mode": "off"}
# Trials still read their answer, as they would at any useful confidence.
NEVER = 0.999


def post(url: str, route: str, body: Json) -> Json:
    headers = {"Content-Type": "application/json"}
    request = urllib.request.Request(url + route, json.dumps(body).encode(), headers)
    with urllib.request.urlopen(request) as response:
        return json.load(response)


def ask(url: str, row: Json, **fields: Any) -> Json:
    """The choice, with the `seconds` that it took. A prompt has the same seed in every request."""
    messages = [{"role": "user", "content": row.get("prompt") or row["problem"]}]
    body = {"messages": messages, "tools": row.get("tools"), "seed": 0, **fields}
    began = time.monotonic()
    choice = post(url, "/v1/chat/completions", body)["choices"][0]
    return choice | {"seconds": time.monotonic() - began}


def ask_all(args: argparse.Namespace, rows: list[Json], **fields: Any) -> list[Json]:
    with ThreadPoolExecutor(args.streams) as pool:
        return list(pool.map(lambda row: ask(args.url, row, **fields), rows))


def answer(args: argparse.Namespace, rows: list[Json]) -> None:
    for row in rows:
        ask(args.url, row, max_tokens=1)
        for name, settings in (("no exit", OFF), ("exit", None)):
            choice = ask(args.url, row, max_tokens=args.max_tokens, early_exit=settings)
            print(f"{name:8}{choice['seconds']:7.1f} s  {choice['early_exit']}", flush=True)


def overhead(args: argparse.Namespace, rows: list[Json]) -> None:
    ask_all(args, rows, max_tokens=1)
    trial = {"signal": "trial", "confidence": NEVER}
    cases = {"no exit": OFF, "trial": trial, "both": trial | {"signal": "both"}}
    usual, replies = 0.0, None
    for name, settings in cases.items():
        began = time.monotonic()
        choices = ask_all(args, rows, max_tokens=args.max_tokens, early_exit=settings)
        seconds = time.monotonic() - began
        messages = [choice["message"] for choice in choices]
        usual, replies = usual or seconds, replies or messages
        if messages != replies:
            raise SystemExit(f"with `{name}` a reply differs from the one with no exit")
        kept, tried = (
            sum(choice["early_exit"][key] for choice in choices)
            for key in ("position", "trial_tokens")
        )
        print(f"{name:8}{seconds:7.1f} s {seconds / usual - 1:+6.1%}  {tried} trial rows in {kept}")


def others(args: argparse.Namespace, rows: list[Json]) -> None:
    # A thought that the model closes itself needs no answer. A forced marker stops nothing.
    close = post(args.url, "/tokenize", {"prompt": "</think>", "add_special_tokens": False})
    choices = ask_all(args, rows, max_tokens=args.max_tokens, stop_token_ids=close["tokens"])
    pairs = list(zip(rows, choices, strict=True))
    for row, choice in pairs:
        print(row["kind"], choice["finish_reason"], choice.get("early_exit"), flush=True)
    cuts = [it for it in pairs if it[1].get("early_exit", {}).get("cause") in ("probe", "trial")]
    twins = ask_all(args, [row for row, _ in cuts], max_tokens=2 * args.max_tokens, early_exit=OFF)
    for (row, cut), twin in zip(cuts, twins, strict=True):
        print(f"\n==== {row['prompt']}")
        for name, choice in (("cut", cut), ("uncut", twin)):
            message = choice["message"]
            print(f"---- {name}: {choice['early_exit']['position']}, {choice['finish_reason']}")
            print(message["content"], message.get("tool_calls", ""))


def main() -> None:
    measures = {measure.__name__: measure for measure in (answer, overhead, others)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("measure", choices=measures)
    parser.add_argument("prompts", type=Path, help="JSON Lines with `problem` or `prompt`")
    parser.add_argument("--url", default="http://127.0.0.1:8000")
    parser.add_argument("--limit", type=int, help="take only the first prompts")
    parser.add_argument("--streams", type=int, default=1)
    parser.add_argument("--max-tokens", type=int, default=2048)
    args = parser.parse_args()
    rows = [json.loads(line) for line in args.prompts.read_text().splitlines()]
    measures[args.measure](args, rows[: args.limit])


if __name__ == "__main__":
    main()
