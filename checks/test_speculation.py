"""Tokens per step on real Qwen3-8B traces. They depend on neither weights, clock nor processor."""

import json
import subprocess

import pytest
from conftest import BINARY
from transformers import Qwen2Tokenizer


@pytest.fixture(scope="module")
def tokens_per_step(real_data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("replay")
    Qwen2Tokenizer.from_pretrained(real_data / "qwen3-tokenizer").save_pretrained(folder)
    config = json.loads((real_data / "Qwen3-0.6B.config.json").read_text())
    config |= {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "head_dim": 32}
    config |= {"num_attention_heads": 1, "num_key_value_heads": 1}
    (folder / "config.json").write_text(json.dumps(config))

    command = [BINARY, "bench", folder, "--load-format=dummy", "--probe=dummy", "--device=cpu"]
    command += ["--traces", real_data / "qwen3-8b-traces.jsonl.gz", "--tokenizer", folder]
    command += [
        "--replayed=32",
        "--num-speculative-tokens=7",
        "--threads=1",
        "--repeat=1",
        "--json",
    ]
    command += [f"--case=replay --greedy --speculation {source}" for source in ("on", "table")]
    output = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    return [json.loads(line)["tok_per_step"] for line in output.splitlines()]


def test_a_request_drafts_from_its_own_text(tokens_per_step):
    assert tokens_per_step[0] >= 1.55


def test_a_table_from_other_problems_adds_to_that(tokens_per_step):
    assert tokens_per_step[1] >= 1.85
