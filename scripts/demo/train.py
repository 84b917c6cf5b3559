"""Trains a tiny reasoner and writes it to a folder. `terminator-llm fit` then makes its probe."""

import argparse
import itertools
import json
import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from random import Random

import checkpoint
import sorting
import sums
import torch
from batches import IGNORED, Batches
from network import token_logits
from optimise import fit
from task import EXIT_MESSAGE, Task
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.data import DataLoader

SEED = 0
TASKS = {"sums": sums.TASK, "sorting": sorting.TASK}


def corpus(task: Task, rng: Random) -> Iterator[str]:
    """Text for the tokenizer to learn from."""
    for _ in range(2000):
        turn = task.draw(rng, 0)
        for message in turn.messages:
            yield f"{message['role']}\n{message['content']}"
        yield "".join(passage.text for passage in turn.thought) + EXIT_MESSAGE
        yield f"assistant\n\n{rng.choice(turn.thought).reply}"
        yield json.dumps(turn.tools or [])


def loss(model: nn.Module, batch: Tensor) -> Tensor:
    ids, targets = batch
    logits = token_logits(model, ids).flatten(0, 1)
    losses = functional.cross_entropy(
        logits, targets.flatten(), ignore_index=IGNORED, reduction="none"
    )
    return losses.mean()


def train(task: Task, folder: Path, seconds: float, batch_tokens: int) -> None:
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    torch.manual_seed(SEED)
    torch.set_float32_matmul_precision("high")
    folder.mkdir(parents=True, exist_ok=True)
    checkpoint.save_problems(folder, task, Random(SEED))
    checkpoint.save_tokenizer(folder, task, corpus(task, Random(SEED)))
    loader = DataLoader(
        Batches(task, checkpoint.load_tokenizer(folder), SEED, batch_tokens),
        batch_size=None,
        sampler=itertools.count(),
        num_workers=min(max(len(os.sched_getaffinity(0)) - 1, 1), 14),
        collate_fn=lambda batch: batch,
        multiprocessing_context="fork",
    )
    batches = iter(loader)
    model = checkpoint.new_model(task).to("cuda" if torch.cuda.is_available() else "cpu")
    fit(model, partial(loss, model), batches, seconds)
    checkpoint.save_model(folder, task, model)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=TASKS)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seconds", type=float, help="the default suits an H100")
    parser.add_argument("--batch-tokens", type=int, default=24576, help="a multiple of 4096")
    arguments = parser.parse_args()
    task = TASKS[arguments.task]
    train(task, arguments.folder, arguments.seconds or task.seconds, arguments.batch_tokens)
