#!/usr/bin/env python3
"""What the GPU's 8-bit formats do to a model's perplexity on a text. It needs no GPU.

The layers and the output head are rounded as `kernels/weights.cuh` rounds them, with one scale for
each row, and transformers runs the model in f32. `check` holds the kernels to such weights.
"""

import argparse
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor
from transformers import AutoModelForCausalLM, AutoTokenizer

WINDOW = 512
# The largest number of each format, and its rounding.
FORMATS: dict[str, tuple[float, Callable[[Tensor], Tensor]]] = {
    "int8": (127, torch.round),
    "fp8": (448, lambda steps: steps.to(torch.float8_e4m3fn).float()),
}


@torch.no_grad()
def predictions(name: str, quantization: str, windows: Tensor) -> tuple[Tensor, Tensor]:
    """For each token of each window, its loss and the model's own best token."""
    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    for module in model.modules():
        if isinstance(module, torch.nn.Linear) and quantization in FORMATS:
            largest, rounded = FORMATS[quantization]
            scales = module.weight.abs().amax(1, keepdim=True).clamp(min=1e-30) / largest
            module.weight.copy_(rounded(module.weight / scales) * scales)
    losses, best = [], []
    for window in windows:
        logits = model(window[None, :-1]).logits[0]
        losses.append(torch.nn.functional.cross_entropy(logits, window[1:], reduction="none"))
        best.append(logits.argmax(1))
    return torch.cat(losses), torch.cat(best)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a folder or hub id")
    parser.add_argument("text", type=Path)
    args = parser.parse_args()
    tokenizer = AutoTokenizer.from_pretrained(args.model)
    tokens = tokenizer(args.text.read_text(), add_special_tokens=False)["input_ids"]
    windows = torch.tensor(tokens).unfold(0, WINDOW + 1, WINDOW)
    results = {name: predictions(args.model, name, windows) for name in ("none", *FORMATS)}
    for name, (losses, best) in results.items():
        same = (best == results["none"][1]).float().mean()
        print(
            f"{name}: perplexity {losses.mean().exp():.4f} over {len(losses)} tokens,"
            f" the same best token at {same:.2%} of positions"
        )


if __name__ == "__main__":
    main()
