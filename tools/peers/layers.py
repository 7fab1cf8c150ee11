#!/usr/bin/env python3
"""Record what PyTorch's layers compute, for spec/layers_spec.lua.

usage: layers.py results > spec/pytorch/layers.txt
       layers.py starts > spec/pytorch/layer_starts.txt
Each line is a Lua table. A tensor is kept as its shape and its dot products with three waves.
"""
import sys

import torch
from lua_text import Code, lua, wave
from torch import nn


class Input:
    def __init__(self, tensor, text):
        self.tensor, self.text = tensor, Code(text)


def x(*shape, seed=1):
    return Input(wave(seed, shape).requires_grad_(), f"x({seed}, {lua(shape)})")


def mask(*shape):
    """Hides about a third of the keys, but never the first."""
    hidden = wave(7, shape) > 0.5
    hidden[..., 0] = False
    return Input(hidden, f"T({lua(hidden)})")


def ids(*rows):
    return Input(torch.tensor(rows), f"T({lua(torch.tensor(rows) + 1)})")


def case(name, sizes, *inputs, call=None, **options):
    return name, sizes, options, inputs, call or {}


SELF, QUERY, KEY, VALUE = x(3, 2, 4), x(3, 2, 4), x(5, 2, 4, seed=2), x(5, 2, 4, seed=3)
FUTURE = Input(torch.ones(3, 3).triu(1).bool(), "nil")  # PyTorch wants the mask as well as is_causal
CAUSAL = dict(is_causal=True, attn_mask=FUTURE)

RESULTS = [
    case("Linear", [4, 3], x(2, 5, 4)),
    case("Linear", [4, 3], x(4), bias=False),
    case("Embedding", [5, 3], ids([0, 4, 2], [2, 2, 1])),
    case("Embedding", [5, 3], ids(0, 4, 2, 4), padding_idx=-1),
    case("Flatten", [], x(2, 3, 4)),
    case("Conv1d", [4, 6, 3], x(2, 4, 9), stride=2, padding=2, dilation=2, groups=2),
    case("Conv1d", [2, 3, 4], x(2, 7), padding="same", padding_mode="reflect", bias=False),
    case("Conv1d", [2, 3, 3], x(2, 2, 5), padding=2, padding_mode="circular"),
    case("Conv2d", [2, 3, 3], x(2, 2, 5, 6), padding="valid"),
    case("Conv2d", [3, 6, [2, 3]], x(2, 3, 5, 7), stride=[2, 1], padding=[1, 0], dilation=[1, 2], groups=3),
    case("Conv2d", [2, 2, [2, 3]], x(2, 4, 5), padding="same", dilation=[1, 2]),
    case("Conv2d", [2, 2, 3], x(1, 2, 4, 5), padding=[1, 2], padding_mode="replicate"),
    case("Conv3d", [2, 4, [2, 3, 2]], x(2, 2, 3, 4, 5), stride=[1, 1, 2], padding=1, groups=2),
    case("ConvTranspose1d", [4, 6, 3], x(2, 4, 5), stride=2, padding=1, output_padding=1, groups=2),
    case("ConvTranspose2d", [2, 3, [2, 3]], x(2, 2, 3, 4), stride=[3, 2], output_padding=[2, 0], dilation=[1, 2]),
    case("ConvTranspose2d", [2, 3, 4], x(2, 3, 3), stride=2, padding=1, bias=False),
    case("BatchNorm1d", [3], x(5, 3)),
    case("BatchNorm1d", [3], x(2, 3, 4), momentum=None, eps=0.01),
    case("BatchNorm2d", [3], x(2, 3, 2, 3), momentum=0.3),
    case("BatchNorm2d", [3], x(2, 3, 2, 3), affine=False, track_running_stats=False),
    case("InstanceNorm2d", [3], x(3, 2, 3)),
    case("InstanceNorm2d", [3], x(2, 3, 2, 3), affine=True, track_running_stats=True, momentum=0.3),
    case("GroupNorm", [2, 6], x(2, 6, 3)),
    case("GroupNorm", [1, 3], x(2, 3, 2, 2), affine=False, eps=0.1),
    case("LayerNorm", [5], x(2, 3, 5)),
    case("LayerNorm", [[3, 5]], x(2, 3, 5), bias=False, eps=0.1),
    case("RMSNorm", [5], x(2, 3, 5)),
    case("RMSNorm", [[3, 5]], x(2, 3, 5), elementwise_affine=False, eps=0.1),
    case("MaxPool2d", [2], x(2, 2, 5, 4)),
    case("MaxPool2d", [[3, 2]], x(2, 6, 7), stride=2, padding=1, dilation=[1, 2], ceil_mode=True),
    case("AvgPool2d", [2], x(2, 2, 5, 4)),
    case("AvgPool2d", [3], x(1, 2, 6, 7), stride=2, padding=1, ceil_mode=True, count_include_pad=False),
    case("AvgPool2d", [[2, 3]], x(2, 4, 6), divisor_override=4),
    case("AdaptiveAvgPool2d", [1], x(2, 3, 4, 5)),
    case("AdaptiveAvgPool2d", [[3, 7]], x(2, 7, 5)),
    case("MultiheadAttention", [4, 2], SELF, SELF, SELF),
    case("MultiheadAttention", [4, 2], SELF, SELF, SELF, call=CAUSAL, bias=False),
    case("MultiheadAttention", [4, 2], SELF, SELF, SELF, call=dict(CAUSAL, need_weights=False)),
    case("MultiheadAttention", [4, 2], SELF, SELF, SELF, call=CAUSAL, add_zero_attn=True),
    case("MultiheadAttention", [4, 2], QUERY, KEY, VALUE, call=dict(attn_mask=x(4, 3, 5), average_attn_weights=False)),
    case("MultiheadAttention", [4, 1], QUERY, KEY, KEY, call=dict(key_padding_mask=mask(2, 5), need_weights=False)),
    case("MultiheadAttention", [6, 3], x(2, 3, 6), x(2, 5, 2, seed=2), x(2, 5, 3, seed=3), kdim=2, vdim=3,
         call=dict(attn_mask=mask(3, 5), key_padding_mask=mask(2, 5)), batch_first=True, add_bias_kv=True),
    case("MultiheadAttention", [4, 2], x(3, 4), x(5, 4, seed=2), x(5, 4, seed=3),
         call=dict(attn_mask=mask(2, 3, 5), key_padding_mask=mask(5))),
    case("LSTMCell", [3, 4], x(2, 3), (x(2, 4, seed=2), x(2, 4, seed=3))),
    case("LSTMCell", [3, 4], x(3), bias=False),
    case("GRUCell", [3, 4], x(2, 3), x(2, 4, seed=2)),
    case("GRUCell", [3, 4], x(3), bias=False),
    case("LSTM", [3, 4], x(4, 2, 3)),
    case("LSTM", [3, 2], x(2, 3, 3), (x(4, 2, 2, seed=2), x(4, 2, 2, seed=3)),
         num_layers=2, bidirectional=True, batch_first=True),
    case("LSTM", [3, 4], x(3, 3), (x(2, 2, seed=2), x(2, 4, seed=3)), num_layers=2, proj_size=2, bias=False),
    case("GRU", [3, 4], x(4, 2, 3)),
    case("GRU", [3, 2], x(2, 3, 3), x(4, 2, 2, seed=2), num_layers=2, bidirectional=True, batch_first=True),
    case("GRU", [3, 4], x(3, 3), num_layers=2, dropout=1.0),  # the one rate of dropout with nothing random in it
]

STARTS = [
    case("Linear", [30, 400]),
    case("Embedding", [20, 40]),
    case("Conv1d", [8, 400, 3], groups=2),
    case("Conv2d", [3, 400, [2, 3]]),
    case("Conv3d", [2, 400, 2]),
    case("ConvTranspose1d", [4, 400, 3], groups=2),
    case("ConvTranspose2d", [2, 400, 2]),
    case("BatchNorm2d", [3]),
    case("InstanceNorm2d", [3], affine=True),
    case("GroupNorm", [2, 4]),
    case("LayerNorm", [3]),
    case("RMSNorm", [3]),
    case("MultiheadAttention", [40, 4]),
    case("MultiheadAttention", [400, 4], kdim=3, vdim=5, add_bias_kv=True),
    case("LSTM", [3, 100], proj_size=10),
    case("GRU", [3, 130]),
    case("LSTMCell", [3, 100]),
    case("GRUCell", [3, 130]),
]


def each_input(value, field):
    if isinstance(value, dict):
        return {key: each_input(item, field) for key, item in value.items()}
    if isinstance(value, tuple):
        return tuple(each_input(item, field) for item in value)
    return getattr(value, field) if isinstance(value, Input) else value


def tensors_in(value):
    if isinstance(value, tuple):
        return [t for item in value for t in tensors_in(item)]
    return [value] if isinstance(value, torch.Tensor) else []


def digest(t):
    return [t.shape, [(t.detach() * wave(seed, t.shape)).sum() for seed in (11, 12, 13)]]


def construction(name, sizes, options):
    return Code(f"[[nn.{name}({', '.join(lua(item) for item in sizes + ([options] if options else []))})]]")


def results(name, sizes, options, inputs, call):
    """Two passes of training, the second with the inputs negated, and then one of evaluation."""
    layer = getattr(nn, name)(*sizes, **options).double()
    for seed, (key, t) in enumerate(sorted(layer.state_dict().items()), 20):
        if t.is_floating_point():
            t.copy_(wave(seed, t.shape) + (2 if key == "running_var" else 0))
    arguments, keywords = each_input(inputs, "tensor"), each_input(call, "tensor")
    leaves = list({id(t): t for t in tensors_in(arguments) if t.requires_grad}.values())
    layer(*arguments, **keywords)
    for leaf in leaves:
        leaf.grad, leaf.data = None, -leaf.data
    outputs = tensors_in(layer(*arguments, **keywords))
    sum((y * wave(seed, y.shape)).sum() for seed, y in enumerate(outputs, 5)).backward()
    kept = {key: digest(t) for key, t in layer.named_buffers()}
    kept.update({key: digest(t.grad) for key, t in layer.named_parameters()})
    record = dict(
        layer=construction(name, sizes, options),
        inputs=Code(f"[[{', '.join(lua(item) for item in each_input(inputs + ((call,) if call else ()), 'text'))}]]"),
        outputs=[digest(y) for y in outputs],
        input_grads=[digest(t.grad) for t in leaves],
        grads_and_buffers=kept,
        evaluated=[digest(y) for y in tensors_in(layer.eval()(*arguments, **keywords))],
    )
    for leaf in leaves:
        leaf.data = -leaf.data
    return record


def starts(name, sizes, options, *_):
    """The mean, the deviation and the mean distance from zero of each tensor, over many layers."""
    states = [getattr(nn, name)(*sizes, **options).state_dict() for _ in range(20)]
    samples = {key: torch.stack([state[key] for state in states]).double() for key in states[0]}
    moments = {key: [t.mean(), t.std(), t.abs().mean()] for key, t in samples.items()}
    return dict(layer=construction(name, sizes, options), moments=Code(lua(moments, 3)))


if __name__ == "__main__":
    torch.manual_seed(1)
    record, cases = {"results": (results, RESULTS), "starts": (starts, STARTS)}[sys.argv[1]]
    for one in cases:
        print(lua(record(*one)))
