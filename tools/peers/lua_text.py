"""What layers.py and optimizers.py share: inputs that both languages can make, and Python's values as Lua's."""
import math

import torch


class Code(str):
    """Text that is Lua already."""


def lua(value, digits=6):
    if isinstance(value, Code):
        return value
    if isinstance(value, torch.Tensor):
        return lua(value.tolist(), digits)
    if isinstance(value, dict):
        keys = {key: key if key.isidentifier() else f'["{key}"]' for key in value}
        return "{" + ", ".join(f"{keys[key]} = {lua(item, digits)}" for key, item in value.items()) + "}"
    if isinstance(value, (list, tuple)):
        return "{" + ", ".join(lua(item, digits) for item in value) + "}"
    if isinstance(value, str):
        return f'"{value}"'
    if value is None or isinstance(value, bool):
        return "true" if value else "false"
    return "1 / 0" if value == math.inf else f"{value:.{digits}g}"


def wave(seed, shape):
    """Numbers in -1..1 with no pattern that matters. spec/support/recorded.lua makes the same."""
    i = torch.arange(1, math.prod(shape) + 1, dtype=torch.float64)
    return torch.sin(0.37 * i * i + 1.3 * seed * i + seed).reshape(shape)
