"""Translate layers, run the translations in the real target, and compare the answers."""

import json
import os
import random
import subprocess
import sys
import tempfile
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

import sash
from benchmarks.peers.onednn import LIBRARY_VARIABLE, onednn_environment
from sash.ops.convolution import Convolve
from sash.ops.viewed import as_viewed
from tests import ROOT

from . import frameworks

TARGETS = {name: name for name in ("torch", "tensorflow", "keras", "jax", "paddle", "mxnet", "onednn")}
TARGETS |= dict.fromkeys(("onnxruntime", "openvino", "reference"), "onnx")
ONEDNN = os.environ.get(LIBRARY_VARIABLE, f"{sys.prefix}/lib/libdnnl.so")
TOLERANCE = 2e-5  # of the largest expected value, as for the recorded cases


@dataclass
class Outcome:
    right: int = 0
    resized: int = 0  # right at another size that the translation claims
    refused: Counter = field(default_factory=Counter)  # by kind of layer
    wrong: list = field(default_factory=list)


def can_run(runner, layer):
    """OpenVINO computes float64 in float32, and so does JAX. No target has several batch axes, or groups in one."""
    if runner in ("openvino", "jax") and any(output.dtype == np.float64 for output in layer.outputs):
        return False
    whole, shape = as_viewed(layer.op), layer.inputs[0].shape
    return whole.batch_groups == 1 and len(whole.core_shape(shape)) >= len(shape)


def trial(runner, layers, *, python=None, other_sizes=0, is_open=False):
    target, outcome, runs, chance = TARGETS[runner], Outcome(), [], random.Random(0)
    for layer in layers:
        try:
            shape, *parameters = (array.shape for array in layer.inputs)
            translation = sash.translate(layer.op, layer.opened() if is_open else shape, *parameters, to=target)
        except sash.SashError:
            kinds = ["unpooling", "convolution" if len(layer.inputs) > 1 else "pooling", "indices"]
            outcome.refused[kinds[len(layer.outputs)]] += 1
            continue
        if is_open and not translation.holds_for(shape):  # Its windows at so small a size have no cell.
            outcome.refused["small"] += 1
            continue
        assert translation.holds_for(shape), translation
        runs.append((translation, layer, False))
        others = {_claimed(translation, shape, chance) for _ in range(other_sizes)} - {shape}
        runs += [(translation, layer.resized(other), True) for other in sorted(others)]
    jobs = [_job(translation, layer, target) for translation, layer, _ in runs]
    if python or target == "onednn":
        answers = elsewhere(python or sys.executable, runner, jobs)
    else:
        answers = [frameworks.answer(runner, *job) for job in jobs]
    for (translation, layer, resized), answer in zip(runs, answers, strict=True):
        if fault := fault_of(answer, [layer.arranged(output, target, is_output=True) for output in layer.outputs]):
            outcome.wrong.append(f"{[array.shape for array in layer.inputs]}: {fault}\n{translation}")
        elif resized:
            outcome.resized += 1
        else:
            outcome.right += 1
    return outcome


def _claimed(translation, shape, chance):
    """Another shape for which the translation says that it holds, often with the least size of an axis."""
    for axis in range(len(shape)):
        shapes = [(*shape[:axis], size, *shape[axis + 1 :]) for size in range(1, shape[axis] + 6)]
        if shapes := list(filter(translation.holds_for, shapes)):
            shape = chance.choice([shapes[0], chance.choice(shapes), chance.choice(shapes)])
    return shape


def _job(translation, layer, target):
    x, *parameters = layer.inputs
    arrays = [np.array(layer.arranged(x, target), order="C")]
    if parameters:
        arrays += [translation.convert_weight(parameters[0]), *parameters[1:]]
    if target != "onednn":
        return translation.source or translation.model, arrays
    core = as_viewed(layer.op).core
    code = {
        "primitive": "de" * core.transposed + "convolution" if isinstance(core, Convolve) else "pooling",
        "arguments": translation.arguments,
        "scale": None if translation.scale is None else translation.scale.tolist(),
        "shape": layer.arranged(layer.outputs[0], target, is_output=True).shape,
    }
    return code, arrays


def elsewhere(python, runner, jobs):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "codes.json").write_text(json.dumps([(code, len(arrays)) for code, arrays in jobs]))
        arrays = {f"{number}.{place}": a for number, (_, given) in enumerate(jobs) for place, a in enumerate(given)}
        np.savez(folder / "inputs.npz", **arrays)
        environment = os.environ | {"OMP_NUM_THREADS": "1"} | (onednn_environment(ONEDNN) if runner == "onednn" else {})
        command = [python, "-m", frameworks.__name__, runner, name]
        subprocess.run(command, check=True, env=environment, cwd=ROOT)
        with np.load(folder / "outputs.npz") as outputs:
            return [
                count if isinstance(count, str) else [outputs[f"{number}.{place}"] for place in range(count)]
                for number, count in enumerate(json.loads((folder / "counts.json").read_text()))
            ]


def fault_of(answer, expected):
    if isinstance(answer, str):
        return answer
    described = [[(array.shape, array.dtype.name) for array in arrays] for arrays in (answer, expected)]
    if described[0] != described[1]:
        return f"it gave {described[0]}, not {described[1]}"
    for got, wanted in zip(answer, expected, strict=True):
        magnitudes = np.abs(wanted)
        share = {"float32": TOLERANCE, "float64": 1e-11, "float16": 2e-3}.get(wanted.dtype.name, 0)
        bound = share * float(magnitudes[magnitudes < np.float64(1e30)].max(initial=1e-3))
        if not (close := np.isclose(got, wanted, rtol=0, atol=bound, equal_nan=True)).all():
            return f"it gave {got[~close][:3]}, not {wanted[~close][:3]}"
    return None
