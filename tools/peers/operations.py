"""Evaluates the rows in operations/ with PyTorch, and writes the results that spec/operations_spec.lua checks.

usage: python tools/peers/operations.py [ROWS_FILE...]

A row is `Lua | PyTorch | inputs`. `for f in max/amax min` repeats the indented rows below it with `$f` replaced; a slash
parts the Lua word from the PyTorch one, and `_` is the empty word. The inputs are:

  a=3x4  a=3x4:0.1..3  i=5:int1..4  m=3:bool  a=   drawn from a generator that the spec repeats; `a=` is 0-d
  x=all  x=floats  x=integers                      a case for each of those dtypes, on its awkward values
  x=floats:pairs                                   two rows that hold every pair of those values
  x=all:finite  x=floats:moderate,pairs            only the finite values, or those within 10,000

A row that PyTorch refuses is left out, and named on stderr unless it is one of a family. A derivative is written as `?`,
for any value, where PyTorch's is NaN or the input is. Those of half floats are taken in float32 and rounded once.
"""

import contextlib
import itertools
import math
import sys
import warnings
from pathlib import Path

import torch
import torch.nn.functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

HERE = Path(__file__).parent
OUTPUT = HERE.parents[1] / "spec" / "pytorch" / "operations"
MODULUS = 2**31 - 1
MOST_VALUES, MOST_CURVATURES = 48, 12

inf, nan = math.inf, math.nan
AWKWARD = {
    "bool": [0, 1],
    "uint8": [0, 1, 7, 128, 255],
    "int8": [-128, -1, 0, 1, 7, 127],
    "int64": [-(2**63) + 1, -3, 0, 1, 64, 2**53 + 1, 2**63 - 1],
    "float16": [-inf, -3, 0, 2**-10, 1, 60000, nan],
    "bfloat16": [-1, 0, 3, 2.0**100, nan],
    "float32": [-inf, -100, -1, 0, 2**-20, 0.5, 1, 3, 2.0**100, inf, nan],
    "float64": [-inf, -0.5, 0, 2**-40, 3, 2.0**600],
}
FAMILIES = {
    "all": list(AWKWARD),
    "floats": [name for name in AWKWARD if "float" in name],
    "integers": [name for name in AWKWARD if "int" in name],
}


def assigned(base, index, value):
    base = base.clone()
    base[index] = value
    return base


def to_lua(positions):
    return (positions + 1).int()


SCOPE = dict(
    torch=torch, F=F, L=torch.linalg, T=torch.tensor, inf=inf, nan=nan, assigned=assigned, to_lua=to_lua,
    from_lua=lambda positions: positions.long() - 1,
    placed=lambda result: (result.values, to_lua(result.indices)),
)  # fmt: skip


def expand(lines):
    """Yields each row as (Lua, PyTorch, inputs, whether it came from a loop)."""
    while lines:
        line, lines = lines[0], lines[1:]
        if line.startswith("for "):
            body = [row[2:] for row in itertools.takewhile(lambda row: row.startswith("  "), lines)]
            lines = lines[len(body) :]
            _, name, _, *words = line.split()
            for word, (lua, python, inputs, _) in itertools.product(words, list(expand(body))):
                ours, _, theirs = word.strip("_").partition("/")
                mark = "$" + name
                yield lua.replace(mark, ours), python.replace(mark, theirs or ours), inputs.replace(mark, ours), True
        elif line and not line.startswith("#"):
            lua, python, inputs = (part.strip() for part in line.split("|"))
            yield lua, lua.replace(":", ".") if python == "=" else python, inputs, False


def braces(shape):
    return "{" + ",".join(map(str, shape)) + "}"


def number(value, dtype):
    if dtype.is_floating_point:
        return f"{value:.{12 if dtype == torch.float64 else 7}g}"
    return str(int(value))


def drawn_input(name, description, seed):
    dims, _, kind = description.partition(":")
    shape = [int(size) for size in dims.split("x") if size]
    dtype = "bool" if kind == "bool" else "int32" if kind.startswith("int") else "float32"
    low, high = (0, 1) if kind == "bool" else map(float, (kind.removeprefix("int") or "-2..2").split(".."))
    line, values = f"drawn {name} {dtype} {braces(shape)} {low:g} {high:g} {seed}", []
    for _ in range(math.prod(shape)):
        seed = seed * 16807 % MODULUS
        unit = seed / MODULUS
        values.append(low + (unit * (high - low) if dtype == "float32" else math.floor(unit * (high - low + 1))))
    return line, torch.tensor(values, dtype=getattr(torch, dtype)).reshape(shape)


def awkward_input(dtype, flags):
    values = [v for v in AWKWARD[dtype] if not ("finite" in flags or "moderate" in flags) or abs(v) < inf]
    values = [v for v in values if "moderate" not in flags or abs(v) < 1e4]
    tensor, layout = torch.tensor(values, dtype=getattr(torch, dtype)), "pairs" if "pairs" in flags else "vector"
    if layout == "pairs":
        tensor = torch.stack(torch.meshgrid(tensor, tensor, indexing="ij")).flatten(1)
    return " ".join(["awkward x", dtype, layout, *map(repr, values)]), tensor


def input_sets(inputs, seed):
    """Yields, for each case of a row, a dict from each input's name to its line and its tensor."""
    words = dict(word.split("=") for word in inputs.split())
    family, _, flags = words.get("x", "").partition(":")
    if family not in FAMILIES:
        seeds = ((seed * 7919 + i * 104729) * 48271 % MODULUS for i in itertools.count())
        yield {name: drawn_input(name, description, next(seeds)) for name, description in words.items()}
        return
    for dtype in FAMILIES[family]:
        yield {"x": awkward_input(dtype, flags.split(","))}


def sample(label, tensor, most):
    flat = tensor.detach().flatten()
    step = math.ceil(len(flat) / most) | 1
    values = (number(value, tensor.dtype) for value in flat[::step].tolist())
    return " ".join([label, str(tensor.dtype).removeprefix("torch."), braces(tensor.shape), str(step), *values])


def weights_like(tensor):
    return torch.arange(1, tensor.numel() + 1, dtype=torch.float64).cos().float().to(tensor.dtype).reshape(tensor.shape)


def gradients(outputs, leaves):
    """Of the weighted sum of the outputs, for each leaf that it reaches."""
    outputs = [output for output in outputs if output.requires_grad]
    if not outputs:
        return {}
    weights = [weights_like(output) for output in outputs]
    found = torch.autograd.grad(outputs, list(leaves.values()), weights, create_graph=True, allow_unused=True)
    return {name: gradient for name, gradient in zip(leaves, found) if gradient is not None}


def evaluate(python, tensors):
    """The results, and the leaves among the inputs."""
    leaves = {name: t.requires_grad_() for name, t in tensors.items() if t.is_floating_point()}
    results = eval(f"({python})", {**SCOPE, **tensors})
    return list(results) if isinstance(results, (tuple, list)) else [results], leaves


def derivative_line(label, tensor, most):
    return sample(label, tensor, most).replace(" nan", " ?")


def drawn_derivatives(result, leaves):
    first = gradients([result], leaves)
    yield from (derivative_line(f"gradient {name}", t, MOST_VALUES) for name, t in first.items())
    second = gradients(first.values(), leaves)
    yield from (derivative_line(f"curvature {name}", t, MOST_CURVATURES) for name, t in second.items())


def awkward_derivatives(python, x):
    results, leaves = evaluate(python, {"x": x.detach().to(torch.promote_types(x.dtype, torch.float32))})
    is_open = x.isnan().any(0) if x.ndim == 2 else x.isnan()
    for gradient in gradients(results[:1], leaves).values():
        yield derivative_line("gradient x", gradient.masked_fill(is_open, nan).to(x.dtype), inf)


def case_lines(lua, python, inputs):
    results, leaves = evaluate(python, {name: tensor for name, (_, tensor) in inputs.items()})
    yield "case " + lua
    yield from (line for line, _ in inputs.values())
    yield from (sample(f"result {i}", t, inf if "x" in inputs else MOST_VALUES) for i, t in enumerate(results, 1))
    with contextlib.suppress(RuntimeError):  # where PyTorch has no such derivative
        yield from awkward_derivatives(python, leaves["x"]) if "x" in leaves else drawn_derivatives(results[0], leaves)


def file_lines(path):
    yield f"# From PyTorch {torch.__version__}, by tools/peers/operations.py and operations/{path.name}."
    for seed, (lua, python, inputs, is_repeated) in enumerate(expand(path.read_text().splitlines()), 1):
        for given in input_sets(inputs, seed):
            try:
                yield from list(case_lines(lua, python, given))
            except (RuntimeError, IndexError, ValueError) as error:
                if not is_repeated and "x" not in given:
                    print(f"left out {lua}: {error}", file=sys.stderr)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    with sdpa_kernel(SDPBackend.MATH):  # the one with second derivatives
        for path in map(Path, sys.argv[1:] or (HERE / "operations").glob("*.txt")):
            (OUTPUT / path.name).write_text("\n".join(file_lines(path)) + "\n")
