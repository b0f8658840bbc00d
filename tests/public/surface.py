"""The public interface as text, one name a line. `python -m tests.public.surface` prints it."""

import dataclasses
import inspect
import re
from importlib import import_module
from pathlib import Path

import click
import numpy as np
import onnx
import torch

import sash.onnx
import sash.torch
from sash import cli, dialects
from sash.dialects import plain
from sash.dialects.onnx import ConvInteger

MODULES = [
    "sash",
    "sash.reference",
    *(f"sash.dialects.{name}" for name in dialects.NAMES),
    "sash.torch",
    "sash.torch.functional",
    "sash.onnx",
    "sash.onnx.backend",
]
# An operation's other members serve the layers around it.
OF_OPERATIONS = {"__call__", "backward", "bind", "explain", "output_shape", "vjp"}
OF_LAYERS = {"marks", "name", "op", "output_shape", "padding", "shapes"}
MODEL = """
    <ir_version: 8, opset_import: ["": 17]>
    net (float[1, 3, n] x) => (float[1, 3, m] y) {
        y = MaxPool <kernel_shape = [2], strides = [2], pads = [1, 1], ceil_mode = 1> (x)
    }"""


def signature(function):
    """Without annotations, which name internal types."""
    parameters = inspect.signature(function).parameters.values()
    return str(inspect.Signature([parameter.replace(annotation=parameter.empty) for parameter in parameters]))


def entry(name, value):
    if inspect.isclass(value):
        base = value.__base__
        origin = "torch.nn." if issubclass(base, torch.nn.Module) else ""
        return name if base is object else f"{name}: subclass of {origin}{base.__name__}"
    return name + signature(value) if inspect.isroutine(value) else name


def members(name, value, only=None):
    fields = [field.name for field in dataclasses.fields(value)] if dataclasses.is_dataclass(value) else []
    for member in sorted({*dir(value), *fields}):
        if member in only if only else member in ("__call__", "__contains__") or not member.startswith("_"):
            yield entry(name if member == "__call__" else f"{name}.{member}", getattr(value, member))


def objects():
    """What the functions return, by the names that docs/api.md gives them."""
    x, model = np.ones((1, 1, 4, 4), np.float32), onnx.parser.parse_model(MODEL)
    pool, convolution = plain.avg_pool(2), plain.conv()
    for name, op in {
        "pool": pool,
        "unpool": plain.max_unpool(2),
        "convolution": convolution,
        "correlation": plain.correlate(),
        "quantised": ConvInteger(),
    }.items():
        yield from members(name, op, OF_OPERATIONS)
    explanation, fixed = pool.explain(x.shape), sash.onnx.fix(model)
    results = {
        "layer": convolution.bind(x),
        "pullback": pool.vjp(x)[1],
        "explanation": explanation,
        "axis": explanation.axes[0],
        "window": explanation.axes[0].windows[0],
        "divisors": explanation.divisors,
        "translation": sash.translate(pool, x.shape, to="torch"),
        "model_comparison": (models := sash.compare(torch.nn.MaxPool2d(2), torch.nn.AvgPool2d(2), x.shape)),
        "pair": models.pairs[0],
        "comparison": (comparison := sash.compare(pool, plain.max_pool(2), x.shape)),
        "agreement": comparison.sizes[0],
        "fixed": fixed,
        "finding": fixed.mended[0],
        "sizes": fixed.mended[0].sizes[0],
        "prepared": sash.onnx.backend.prepare(model),
        "report": (report := sash.torch.report(torch.nn.MaxPool2d(2), torch.from_numpy(x))),
        "row": report.rows[0],
        "session": (session := sash.onnx.InferenceSession(model)),
        "argument": session.get_inputs()[0],
        "profile": (profile := session.report({"x": np.ones((1, 3, 5), np.float32)})),
        "step": profile.steps[0],
    }
    for name, value in results.items():
        yield from members(name, value)
    yield from members("model_layer", models.pairs[0].first, OF_LAYERS)
    yield from members("difference", comparison.differences[0], {"first", "kind", "position", "second", "subject"})


def usage(parameter):
    if isinstance(parameter, click.Argument):
        text = parameter.name.upper()
    else:
        text = "|".join(parameter.opts + parameter.secondary_opts)
        if isinstance(parameter.type, click.Choice):
            text += f" {{{','.join(parameter.type.choices)}}}"
        elif not parameter.is_flag:
            text += " VALUE"
    return (text if parameter.required else f"[{text}]") + "..." * (parameter.multiple or parameter.nargs < 0)


def commands():
    named = {"sash": cli.main} | {f"sash {name}": command for name, command in sorted(cli.main.commands.items())}
    return [" ".join([name, *map(usage, command.params)]) for name, command in named.items()]


def variables():
    source = "".join(path.read_text(encoding="utf-8") for path in Path(sash.__file__).parent.rglob("*.py"))
    return sorted(set(re.findall(r'(?:environ\.get\(|environ\[|getenv\()"(\w+)"', source)))


def text():
    sections = {
        name: [entry(member, getattr(module, member)) for member in module.__all__]
        for name, module in zip(MODULES, map(import_module, MODULES), strict=True)
    }
    sections |= {"objects": objects(), "commands": commands(), "environment": variables()}
    return "\n".join("\n".join([f"[{title}]", *lines, ""]) for title, lines in sections.items())


if __name__ == "__main__":
    print(text(), end="")
