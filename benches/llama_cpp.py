#!/usr/bin/env python3
"""Times terminator-llm beside llama.cpp on the same weights, and prints a Markdown table.

A round goes through all the rows, so that a slow spell of the machine does not fill one of them.
Each runs ours, then llama.cpp with each of its settings. A figure is the median round, with the
slowest and the fastest, and llama.cpp's are those of its best setting. Speculation is off. Keep
the machine idle.
"""

import argparse
import json
import os
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

from serving import serving

LLAMA_SETTINGS = ["-fa off", "-fa on"]
SAMPLING = {"temperature": 0.6, "top_k": 20, "top_p": 0.95, "min_p": 0}


@dataclass(frozen=True)
class Row:
    prompt: int
    tokens: int
    """To generate in each stream. With none, the prompt is what is timed."""
    streams: int = 1
    int8: bool = False
    http: bool = False


ROWS = {
    "decode": Row(16, 64),
    "decode-4096": Row(4096, 64),
    "int8-decode": Row(16, 64, int8=True),
    "int8-decode-4096": Row(4096, 64, int8=True),
    "decode-16-streams": Row(16, 64, streams=16),
    "prefill-512": Row(512, 0),
    "http": Row(128, 128, http=True),
    "http-int8": Row(128, 128, int8=True, http=True),
    "http-16-streams": Row(128, 128, streams=16, http=True),
}


def last_record(*command: str | Path) -> dict[str, Any]:
    """The last line of JSON that a command prints."""
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode != 0:
        raise SystemExit(f"{command[0]} failed:\n{result.stderr}")
    return json.loads([line for line in result.stdout.splitlines() if line.startswith("{")][-1])


def over_http(args: argparse.Namespace, row: Row, *server: str | Path) -> float:
    """Generated tokens a second as a client sees them, with the prompts' time included."""
    with serving(*server) as url:
        bench = [args.binary, "bench", "http", "--json", f"--url={url}"]
        bench.append(f"--body={json.dumps(SAMPLING)}")
        last_record(*bench, "--requests=1", "--prompt=16", "--tokens=4")
        sizes = f"--prompt={row.prompt} --tokens={row.tokens} --streams={row.streams}"
        return last_record(*bench, *sizes.split(), f"--requests={max(row.streams, 2)}")["mean"]


def ours(args: argparse.Namespace, row: Row) -> float:
    model = [args.model, "--device=cpu", f"--threads={args.threads}"]
    model += ["--quantization=int8"] if row.int8 else []
    model += [f"--instruction-set={args.instruction_set}"] if args.instruction_set else []
    if row.http:
        return over_http(args, row, args.binary, "serve", *model, "--speculation=off")
    kind = f"decode --tokens {row.tokens}" if row.tokens else "prefill"
    case = f"--case={kind} --prompt {row.prompt} --streams {row.streams}"
    # llama-bench runs a prompt once, in a cache of its size, before it times it. Our median of
    # three in such a cache likewise leaves out the system's first touch of that memory.
    rounds = ["--repeat=1"] if row.tokens else ["--repeat=3", f"--kv-cache-tokens={row.prompt + 1}"]
    return last_record(args.binary, "bench", *model, case, *rounds, "--json")["tok_per_s"]


def theirs(args: argparse.Namespace, row: Row, setting: str) -> float:
    def command(program: str, flags: str) -> list[str | Path]:
        model = ["-m", args.q8 if row.int8 else args.bf16, "-t", str(args.threads)]
        return [args.llama / program, *model, *setting.split(), *flags.split()]

    room = f"-c {row.streams * 512}"
    if row.http:
        return over_http(args, row, *command("llama-server", f"{room} -np {row.streams}"))
    if row.streams > 1:
        sizes = f"{room} -npp {row.prompt} -ntg {row.tokens} -npl {row.streams}"
        batched = command("llama-batched-bench", f"{sizes} --output-format jsonl")
        return last_record(*batched)["speed_tg"]
    sizes = f"-d {row.prompt} -p 0 -n {row.tokens}" if row.tokens else f"-p {row.prompt} -n 0"
    return last_record(*command("llama-bench", f"{sizes} -r 1 -o jsonl"))["avg_ts"]


def summary(rounds: list[float]) -> str:
    return f"{median(rounds):.1f} ({min(rounds):.1f} to {max(rounds):.1f})"


def time_round(args: argparse.Namespace, name: str, rounds: dict[str, list[float]]) -> None:
    runners: dict[str, Callable[[], float]] = {"ours": partial(ours, args, ROWS[name])}
    for setting in args.llama_setting or LLAMA_SETTINGS:
        runners[setting] = partial(theirs, args, ROWS[name], setting)
    for runner, run in runners.items():
        rounds.setdefault(runner, []).append(run())
        print(f"{name}, {runner}: {rounds[runner][-1]:.1f} tok/s", file=sys.stderr)


def compare(name: str, rounds: dict[str, list[float]]) -> str:
    our_rounds = rounds.pop("ours")
    best, their_rounds = max(rounds.items(), key=lambda item: median(item[1]))
    ratio = median(our_rounds) / median(their_rounds)
    return f"| {name} | {summary(our_rounds)} | {summary(their_rounds)} | `{best}` | {ratio:.2f}x |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="the checkpoint's folder or hub id")
    parser.add_argument("--bf16", type=Path, required=True, help="the same weights as a GGUF file")
    parser.add_argument("--q8", type=Path, required=True, help="and as a Q8_0 one")
    parser.add_argument("--llama", type=Path, required=True, help="llama.cpp's bin folder")
    parser.add_argument("--binary", type=Path, default="target/release/terminator-llm")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--instruction-set", help="for our kernels")
    parser.add_argument("--llama-setting", action="append", help=f"default: {LLAMA_SETTINGS}")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=list(ROWS))
    args = parser.parse_args()
    rows: dict[str, dict[str, list[float]]] = {name: {} for name in args.rows}
    for _ in range(args.rounds):
        for name, rounds in rows.items():
            time_round(args, name, rounds)
    lines = [compare(name, rounds) for name, rounds in rows.items()]
    print("| Row | Ours, tok/s | llama.cpp, tok/s | Its setting | Ratio |\n|---|--:|--:|---|--:|")
    print("\n".join(lines))


if __name__ == "__main__":
    main()
