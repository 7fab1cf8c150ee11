#!/usr/bin/env python3
"""Time the cases of bench/sweep.txt on PyTorch, which runs eagerly.

usage: sweep.py [--shapes] [CASE ...], where * in a case's name stands for any text
Prints as workloads.py does. With --shapes it prints the shapes of each case's results, as bench/sweep.lua does.
"""
import sys
from pathlib import Path

import torch
import torch.nn.functional as F

import harness

BUDGET_S = 0.25
CASES = Path(__file__).resolve().parents[2] / "bench" / "sweep.txt"


def read_cases():
    cases = {}
    for line in CASES.read_text().splitlines():
        if line.startswith(" "):
            name, *inputs = line.split()
            cases[name] = expression, dict(word.split("=") for word in inputs)
        elif line and not line.startswith("#"):
            expression = line.partition(" | ")[2]
    return cases


def draw(marked):
    """A tensor or a layer, and the tensors in it whose gradients are wanted."""
    description = marked.removesuffix(":grad")
    if description[0].isalpha():
        value = eval(description, vars(torch.nn))
        tensors = list(value.parameters())
    else:
        dims, _, count = description.partition(":int")
        shape = [int(size) for size in dims.split("x")]
        value = torch.randint(int(count), shape) if count else torch.randn(shape)
        tensors = [value]
    value.requires_grad_(marked != description)
    return value, [tensor for tensor in tensors if tensor.requires_grad]


def prepare(expression, inputs):
    """A function that does the case's work and returns its results."""
    values, wanted = zip(*map(draw, inputs.values()))
    leaves = sum(wanted, [])
    forward = eval(f"lambda {', '.join(inputs)}: {expression}", {"F": F})
    # Without it, an LSTM keeps what a backward pass would need.
    torch.set_grad_enabled(bool(leaves))
    if not leaves:
        return lambda: forward(*values)
    gradient = torch.randn_like(forward(*values))

    def with_gradients():
        y = forward(*values)
        return y, *torch.autograd.grad(y, leaves, gradient)
    return with_gradients


def print_shapes(name, results):
    results = results if isinstance(results, tuple) else [results]
    print(name, *sorted("{" + ",".join(map(str, result.shape)) + "}" for result in results), sep="\t")


def main(words):
    flags, wait, cases = harness.take_flags(words), harness.torch_device(), read_cases()
    for name in harness.choose(cases, words):
        run = prepare(*cases[name])
        if "shapes" in flags:
            print_shapes(name, run())
        else:
            harness.time_case(name, run, wait, BUDGET_S, flags)


if __name__ == "__main__":
    main(sys.argv[1:])
