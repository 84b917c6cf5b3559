"""The engine's trial rule at its default, replayed over real Qwen3-8B trials."""

import gzip
import json
import os
import subprocess
from statistics import mean

import pytest
from conftest import ROOT


@pytest.fixture(scope="module")
def traces(real_data):
    """Each trace, with where the rule cut it. A cut is graded by its trial's own answer."""
    path = real_data / "qwen3-8b-trials.jsonl.gz"
    command = [os.environ.get("CARGO", "cargo"), "run", "--quiet", "--example=trials", path]
    output = subprocess.run(command, cwd=ROOT, check=True, stdout=subprocess.PIPE).stdout
    with gzip.open(path, "rt") as file:
        pairs = zip(file, output.splitlines(), strict=True)
        return [json.loads(trace) | json.loads(result) for trace, result in pairs]


def kept(trace):
    length = trace["thinking_tokens_estimate"]
    return min(trace["exit"] or length, length) / length


@pytest.mark.parametrize(("source", "most_kept"), [("math500", 0.52), ("aime24", 0.9)])
def test_it_saves_thinking_and_loses_no_accuracy(traces, source, most_kept):
    traces = [trace for trace in traces if trace["data_source"] == source]
    right, was_right, changed = (
        mean(trace[key] for trace in traces) for key in ("right", "was_right", "changed")
    )
    share = mean(map(kept, traces))
    print(f"{len(traces)} traces: {right:.1%} right, {was_right:.1%} with no exit")
    print(f"{changed:.1%} changed, {share:.1%} of the thinking kept")
    assert share <= most_kept
    assert right >= was_right
