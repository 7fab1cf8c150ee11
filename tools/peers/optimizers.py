#!/usr/bin/env python3
"""Record what PyTorch's optimizers, schedules and clipping compute, for spec/optim_spec.lua.

usage: optimizers.py steps > spec/pytorch/optimizers.txt
       optimizers.py rates > spec/pytorch/schedules.txt
       optimizers.py clipping > spec/pytorch/clipping.txt
Each line is a Lua table. PyTorch has no LAMB or LARS, so those are written here from their papers.
"""
import math
import sys

import torch
from lua_text import Code, lua, wave
from torch import optim
from torch.optim import lr_scheduler

SHAPES = [(2, 3), (4, 2), (1, 3)]  # the last starts as zeros, and has no gradient in the second step


class Layerwise(optim.Optimizer):
    @torch.no_grad()
    def step(self):
        for group in self.param_groups:
            for w in group["params"]:
                if w.grad is not None:
                    w -= self.change(w, w.grad, self.state[w], **group)


def trust(reach, length):
    return reach / length if reach > 0 and length > 0 else 1


class LARS(Layerwise):
    """Algorithm 1 of You, Gitman and Ginsburg, "Large Batch Training of Convolutional Networks"."""

    def __init__(self, params, lr, momentum=0.9, weight_decay=0, trust_coefficient=1e-3):
        super().__init__(params, dict(lr=lr, momentum=momentum, decay=weight_decay, eta=trust_coefficient))

    def change(self, w, g, state, lr, momentum, decay, eta, **_):
        local_rate = trust(eta * w.norm(), g.norm() + decay * w.norm())
        state["v"] = momentum * state.get("v", 0) + lr * local_rate * (g + decay * w)
        return state["v"]


class LAMB(Layerwise):
    """Algorithm 2 of You et al., "Large Batch Optimization for Deep Learning", with the identity for phi."""

    def __init__(self, params, lr, betas=(0.9, 0.999), eps=1e-6, weight_decay=0):
        super().__init__(params, dict(lr=lr, betas=betas, eps=eps, decay=weight_decay))

    def change(self, w, g, state, lr, betas, eps, decay, **_):
        t = state["t"] = state.get("t", 0) + 1
        m = state["m"] = betas[0] * state.get("m", 0) + (1 - betas[0]) * g
        v = state["v"] = betas[1] * state.get("v", 0) + (1 - betas[1]) * g * g
        direction = m / (1 - betas[0] ** t) / ((v / (1 - betas[1] ** t)).sqrt() + eps) + decay * w
        return lr * trust(w.norm(), direction.norm()) * direction


OPTIMIZERS = [
    (optim.SGD, dict()),
    (optim.SGD, dict(momentum=0.9, dampening=0.3, weight_decay=0.1)),
    (optim.SGD, dict(momentum=0.9, nesterov=True, maximize=True)),
    (optim.Adam, dict()),
    (optim.Adam, dict(betas=(0.8, 0.5), eps=0.01, weight_decay=0.2, amsgrad=True, maximize=True)),
    (optim.AdamW, dict()),
    (optim.AdamW, dict(betas=(0.5, 0.9), weight_decay=0.3, amsgrad=True)),
    (optim.RMSprop, dict()),
    (optim.RMSprop, dict(alpha=0.9, eps=0.01, weight_decay=0.1, momentum=0.5, centered=True)),
    (LAMB, dict()),
    (LAMB, dict(betas=(0.8, 0.9), eps=0.01, weight_decay=0.2)),
    (LARS, dict()),
    (LARS, dict(momentum=0.5, weight_decay=0.2, trust_coefficient=0.3)),
    (optim.Muon, dict()),
    (optim.Muon, dict(momentum=0.5, nesterov=False, weight_decay=0, ns_steps=3, adjust_lr_fn="match_rms_adamw")),
]


def steps():
    """Five steps, with the rate halved before the fourth."""
    for make, options in OPTIMIZERS:
        weights = [(wave(i, shape) * (i < 3)).requires_grad_() for i, shape in enumerate(SHAPES, 1)]
        opt = make(weights, lr=0.1, **options)
        for step in range(1, 6):
            for i, w in enumerate(weights, 1):
                w.grad = None if (step, i) == (2, 3) else wave(10 * step + i, w.shape)
            opt.param_groups[0]["lr"] = 0.1 if step < 4 else 0.05
            opt.step()
        yield dict(name=make.__name__, opts=dict(lr=0.1, **options), weights=weights)


SCHEDULES = {
    "cosine(2, 10, { final = 0.5 })": lambda opt: lr_scheduler.CosineAnnealingLR(opt, 10, 0.5),
    "linear(2, 8, { final = 0.5 })": lambda opt: lr_scheduler.LinearLR(opt, 1, 0.25, 8),
    "exponential(2, 0.7)": lambda opt: lr_scheduler.ExponentialLR(opt, 0.7),
    "step(2, 3, { gamma = 0.5 })": lambda opt: lr_scheduler.StepLR(opt, 3, 0.5),
    "multi_step(2, { 2, 7 })": lambda opt: lr_scheduler.MultiStepLR(opt, [2, 7]),
    "one_cycle(2, 10)": lambda opt: lr_scheduler.OneCycleLR(opt, 2, 10),
    'one_cycle(2, 10, { pct_start = 0.45, anneal_strategy = "linear" })':
        lambda opt: lr_scheduler.OneCycleLR(opt, 2, 10, pct_start=0.45, anneal_strategy="linear"),
}


def rates():
    for text, make in SCHEDULES.items():
        opt = optim.SGD([torch.zeros(1, requires_grad=True)], lr=2)
        scheduler, seen = make(opt), []
        for _ in range(10):
            seen.append(opt.param_groups[0]["lr"])
            opt.step()
            scheduler.step()
        yield dict(schedule=Code(f"[[optim.{text}]]"), rates=seen)


def clipping():
    for most, order in [(1, 2), (100, 2), (2, 1), (0.5, math.inf)]:
        weights = [torch.zeros(shape, dtype=torch.float64, requires_grad=True) for shape in SHAPES]
        for i, w in enumerate(weights, 1):
            w.grad = wave(i, w.shape)
        norm = torch.nn.utils.clip_grad_norm_(weights, most, order)
        yield dict(max=most, norm_type=order, norm=norm, grads=[w.grad for w in weights])


if __name__ == "__main__":
    for record in {"steps": steps, "rates": rates, "clipping": clipping}[sys.argv[1]]():
        print(lua(record, 7))
