#!/usr/bin/env python3
"""Prints, as JSON Lines, the problems that a list of rows such as `gsm8k-train:17` names.

DATA holds each set as NAME.jsonl or NAME.jsonl.gz, in its published order. Rows count from 0.
"""

import argparse
import gzip
import json
from functools import cache
from pathlib import Path


@cache
def read(data: Path, name: str) -> list[bytes]:
    plain = data / f"{name}.jsonl"
    if plain.exists():
        return plain.read_bytes().splitlines()
    return gzip.decompress((data / f"{name}.jsonl.gz").read_bytes()).splitlines()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("rows", type=Path)
    args = parser.parse_args()
    for entry in args.rows.read_text().split():
        name, index = entry.split(":")
        row = json.loads(read(args.data, name)[int(index)])
        problem = {
            "problem": row.get("problem") or row["question"],
            # GSM8K ends a worked solution with "#### " and the number.
            "answer": row["answer"].split("#### ")[-1],
            "data_source": name.split("-")[0],
        }
        print(json.dumps(problem, ensure_ascii=False))


if __name__ == "__main__":
    main()
