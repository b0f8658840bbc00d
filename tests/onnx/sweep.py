"""Holds the table of departures, and the fixes, to the real runtimes: python -m tests.onnx.sweep FIRST LAST"""

import sys
from collections import Counter

import numpy as np
import onnx

from sash.jit.target import host_target
from sash.onnx import check, fix
from sash.onnx.departures import DEPARTURES, INFERENCE, OPENVINO
from sash.onnx.survey import Survey
from tests.onnx.cases import agrees, random_case
from tests.onnx.runtimes import RUNTIMES, Runtimes

ROWS = {(row.runtime, row.name): row for row in DEPARTURES}


def occurs_here(row):
    return not row.cpus or host_target().name in row.cpus


def infers(model, shape):
    try:
        output = onnx.shape_inference.infer_shapes(model, strict_mode=True).graph.output[0]
    except onnx.shape_inference.InferenceError:
        return False
    dims = zip(output.type.tensor_type.shape.dim, shape, strict=True)
    return all(dim.dim_value == size for dim, size in dims if dim.HasField("dim_value"))


def outcomes(runtimes, runtime, model, samples):
    """For each sample, whether the runtime is right."""
    if runtime == INFERENCE:
        return [infers(model, expected[0].shape) for _, expected in samples]
    results = runtimes.run(runtime, model, [feed for feed, _ in samples])
    return [agrees(outputs, expected) for outputs, (_, expected) in zip(results, samples, strict=True)]


def under_one_window(site, shape):
    """The one refusal that `check` keeps quiet about, as the manual says."""
    open_axes = [entry for entry, size in enumerate(site.sizes) if size is None and site.ceil]
    placed = site.operation.place(shape) if open_axes else {}
    return any(placed[entry + 2].span > placed[entry + 2].padded for entry in open_axes)


def faults_of_check(runtimes, case, samples):
    findings, (window,) = check(case.model), Survey(case.model).windows
    for runtime in (*RUNTIMES, INFERENCE):
        right_at = {}
        for (feed, _), right in zip(samples, outcomes(runtimes, runtime, case.model, samples), strict=True):
            right_at[feed["x"].shape] = right_at.get(feed["x"].shape, True) and right
        for shape, right in right_at.items():
            rows = [
                ROWS[runtime, finding.departure]
                for finding in findings
                if finding.runtime == runtime and (not finding.sizes or any(shape[s.axis] in s for s in finding.sizes))
            ]
            if not right and not rows and not (runtime == OPENVINO and under_one_window(window.site, shape)):
                yield f"miss: {runtime} at {shape}"
            shown = [row.name for row in rows if row.shows(window.site) and occurs_here(row)]
            # A small input may hide a shifted window by luck, so other values are tried.
            others = [case.sample(shape, seed) for seed in range(8)] if right and shown else []
            varies = any(not agrees(others[0][1], expected) for _, expected in others)  # not the bias alone
            if varies and all(outcomes(runtimes, runtime, case.model, others)):
                yield f"false alarm: {runtime} {shown[0]} at {shape}"


def faults_of_fix(runtimes, case, samples):
    fixed = fix(case.model)
    if (case.op, case.dtype, case.opset) == ("MaxUnpool", "float64", 10):  # no operator there is in every runtime
        yield from ["silent"] * (not fixed.remaining or fixed.model != case.model)
        return
    if fixed.remaining or check(fixed.model) or fix(fixed.model).model != fixed.model:
        yield f"not clean: {fixed.remaining}"
    if not fixed.mended:
        yield from ["changed for no reason"] * (fixed.model != case.model)
        return
    onnx.checker.check_model(fixed.model, full_check=True)
    for runtime in (*RUNTIMES, INFERENCE):
        for (feed, _), right in zip(samples, outcomes(runtimes, runtime, fixed.model, samples), strict=True):
            if not right:
                yield f"bad fix: {runtime} at {feed['x'].shape}"


def faults(runtimes, seed):
    rng = np.random.default_rng(seed)
    case = random_case(rng)
    samples = case.samples(rng, 4)
    return case, [*faults_of_check(runtimes, case, samples), *faults_of_fix(runtimes, case, samples)]


if __name__ == "__main__":
    counts = Counter()
    with Runtimes() as runtimes:
        for seed in range(*map(int, sys.argv[1:])):
            case, found = faults(runtimes, seed)
            counts.update(["models", *["with findings"] * bool(check(case.model)), *{f.split(":")[0] for f in found}])
            if counts["models"] % 100 == 0:
                print(dict(counts), flush=True)
            if found:
                print(seed, "; ".join({fault.split(" at ")[0]: fault for fault in found}.values()), case, flush=True)
    print(dict(counts))
    sys.exit(bool(counts.keys() - {"models", "with findings"}))
