"""Dot products and integer sums against the reference, on each schedule and each kind of CPU, between guard pages."""

import platform
import re
from dataclasses import replace
from random import Random

import ml_dtypes
import numpy as np
import pytest

from sash.convolution import planning
from sash.convolution.contraction import describe
from sash.convolution.strategies.unfolded import planning as unfolded
from sash.epilogue import Activation, Epilogue
from sash.geometry.axes import Axis
from sash.jit.target import foreign_target, host_target
from sash.problems import Convolution, ConvolutionTypes
from sash.programs.factory import numbered
from sash.reference import convolution as reference
from sash.reference.epilogue import apply_epilogue, apply_to_integers
from sash.runtime.layout import Layout
from tests.assembly import assemblies
from tests.guards import SEEDS, run_guarded, run_steps
from tests.problems import bound_after, epilogue_inputs
from tests.strategies.test_convolution_strategies import (
    Arrays,
    assert_close,
    normal,
    random_problem,
    random_target,
    resized,
    sum_bound,
)

U8, I8, I16, I32, I64, F32, BF16 = map(np.dtype, ["u1", "i1", "i2", "i4", "i8", "f4", ml_dtypes.bfloat16])
KINDS = ["dense", "dense", "in place", "in place", "clipped", "depthwise", "groups", "dots", "rows", "pointwise"]


def with_features(random, choices):
    """The host's own instructions, or the expansions of some CPU's."""
    return replace(random_target(random), expanded=random.choice(choices))


def drawn(random, types, epilogue=None):
    """A problem and its arrays. A border repeats cells or is zero, as a dot product needs."""
    kind = random.choice(KINDS)
    problem, usual = random_problem(random, kind), kind == "in place" or random.random() < 0.5
    windows = [replace(own, border=None) if own.border and own.border.value else own for own in problem.windows]
    problem = replace(problem, windows=tuple(windows), types=types, epilogue=epilogue or problem.epilogue)
    return problem, Arrays(random, len(problem.image_shape), [usual ^ (random.random() < 0.15) for _ in range(3)])


def chooser(seed):
    """Any strategy that takes the sizes, but mostly one with a dot product."""

    def choose(problem, contraction, sizes, target, options):
        found = [
            own for own in planning._candidates_without_winograd(contraction, target) if own.cycles(sizes) < np.inf
        ]
        packed = [own for own in found if own.packing.products.k > 1]
        return Random(seed).choice(packed if packed and seed % 3 else found)

    return choose


def extreme(random, layout, low, high):
    """Anything in the range, or only its ends, or one end throughout."""
    numbers = np.random.default_rng(random.getrandbits(32))
    kinds = [numbers.integers(low, high, layout.shape, endpoint=True)] * 2 + [numbers.choice([low, high], layout.shape)]
    return layout, random.choice([*kinds, np.full(layout.shape, random.choice([low, high]))]).astype(layout.dtype)


def random_integer_epilogue(random):
    relu = random.choice([None, None, Activation("relu")])
    return random.choice([
        (Epilogue(), I32),
        (Epilogue(bias=True), I32),
        (Epilogue(bias=True, scale=True, activation=relu), F32),
        (Epilogue(bias=True, scale=True, activation=relu, quantises="onnx"), U8),
        (Epilogue(scale=True, quantises="onnx"), random.choice([U8, I8])),
        (Epilogue(scale=True, shift=True, quantises="onednn"), random.choice([U8, I8, I32, F32])),
    ])  # fmt: skip


@pytest.mark.parametrize("seed", range(2 * SEEDS.start, 2 * SEEDS.stop))
def test_sums_of_bytes_are_exact(seed, cases):
    random = Random(f"bytes {seed}")
    target = with_features(random, [(), (), (), ("sse2",), ("avx512vnni",), ("dotprod",), ("dotprod", "i8mm")])
    (epilogue, destination), source = random_integer_epilogue(random), random.choice([U8, U8, I8])
    types, bias_type = (
        ConvolutionTypes(source, random.choice([I8, I8, I16]), I32, destination),
        random.choice([I32, F32]),
    )
    problem, arrays = drawn(random, types, epilogue)

    def check(problem):
        limits, shape = np.iinfo(source), problem.output_shape
        zero_point = random.choice([0, limits.min, limits.max, random.randint(limits.min, limits.max)])
        inputs = {
            "source": extreme(random, arrays.layout(0, problem.input_shape, source), limits.min, limits.max),
            "weights": extreme(random, arrays.weights(problem), *((-128, 127) if types.weights == I8 else (-255, 255))),
        }
        contract = reference.transposed if problem.transposed else reference.forward
        sums = contract(problem, inputs["source"][1].astype(I64) - zero_point, inputs["weights"][1])
        numbers = np.random.default_rng(seed)
        values = {
            "bias": numbers.integers(-(2**25), 2**25, shape[1]).astype(bias_type) // random.choice([1, 2**15]),
            "scale": (numbers.uniform(0, 300, shape[1]) / (1 + abs(sums).max())).astype(F32),
            "shift": numbers.uniform(-9, 9, shape[1]).astype(F32),
            "quantisation": np.array([0.7, random.randint(0, 127)], F32),
        }
        others = {name: values[name] for name in epilogue.operands} | {"zero_point": np.array([zero_point], I32)}
        inputs |= {name: (Layout.of(array), array) for name, array in others.items()}

        def steps(operands, _):
            return planning.plan(problem, operands, target, planning.Options(), chooser(seed)).steps

        (y,) = run_guarded(random, steps, inputs, {"destination": arrays.layout(1, shape, destination)})
        np.testing.assert_array_equal(y, apply_to_integers(epilogue, sums, others, destination), strict=True)

    cases(problem, lambda problem: resized(random, problem), check)


@pytest.mark.parametrize("seed", SEEDS[::3])
def test_sums_of_int64_wrap_around(seed, cases):
    random = Random(f"int64 {seed}")
    target, largest = random_target(random), random.choice([9, 2**63 - 1])
    problem, arrays = drawn(random, ConvolutionTypes.uniform(I64), Epilogue(bias=True))

    def check(problem):
        layouts = arrays.layout(0, problem.input_shape, I64), arrays.weights(problem)
        layouts += (Layout.dense(problem.output_shape[1:2], I64),)
        inputs = {name: extreme(random, own, -largest, largest) for name, own in zip(NAMES, layouts, strict=True)}

        def steps(operands, _):
            return planning.plan(problem, operands, target, planning.Options(), chooser(seed)).steps

        (y,) = run_guarded(random, steps, inputs, {"destination": arrays.layout(1, problem.output_shape, I64)})
        x, weights, bias = (array for _, array in inputs.values())
        sums = (reference.transposed if problem.transposed else reference.forward)(problem, x, weights)
        np.testing.assert_array_equal(y, apply_to_integers(problem.epilogue, sums, {"bias": bias}, I64), strict=True)

    cases(problem, lambda problem: resized(random, problem), check)


NAMES = "source", "weights", "bias"
BFLOAT_FEATURES = [(), ("avx512bf16",), ("bf16",)]


def in_bfloat16(random, layout):
    return layout, normal(random, layout)[1].astype(BF16).astype(layout.dtype)


@pytest.mark.parametrize("seed", SEEDS)
def test_pairs_of_bfloat16(seed, cases):
    random = Random(f"pairs {seed}")
    target, (source, weights, destination) = with_features(random, BFLOAT_FEATURES), random.choices([BF16, F32], k=3)
    problem, arrays = drawn(random, ConvolutionTypes(source, weights, F32, destination, rounds_to_bfloat16=True))

    def check(problem):
        shape = problem.output_shape
        layouts = {"source": arrays.layout(0, problem.input_shape, source), "weights": arrays.weights(problem)}
        inputs = {name: in_bfloat16(random, layout) for name, layout in layouts.items()}
        others = epilogue_inputs(random, problem.epilogue, arrays.layout(2, shape, source), 1, weights)

        def steps(operands, accumulate):
            own = replace(problem, epilogue=problem.epilogue._replace(accumulate=accumulate))
            return planning.plan(own, operands, target, planning.Options(), chooser(seed)).steps

        outputs = {"destination": arrays.layout(1, shape, destination)}
        (y,) = run_guarded(random, steps, inputs | others, outputs, accumulates=seed % 4 == 0)
        contract = reference.transposed if problem.transposed else reference.forward
        sums, values = contract(problem, *(a for _, a in inputs.values())), {n: a for n, (_, a) in others.items()}
        bound = bound_after(problem.epilogue, sums, sum_bound(sums, F32), values, 1, 4)
        assert_close(y, apply_epilogue(problem.epilogue, sums, values), bound)

    cases(problem, lambda problem: resized(random, problem), check)


@pytest.mark.parametrize("seed", SEEDS[::2])
def test_the_weights_gradient_in_pairs(seed, cases, monkeypatch):
    random = Random(f"paired gradient {seed}")
    monkeypatch.setattr(unfolded, "_MOST_POSITIONS", 0)
    target, (problem, arrays) = with_features(random, BFLOAT_FEATURES), drawn(random, ConvolutionTypes.uniform(BF16))

    def check(problem):
        shapes = {"image": problem.image_shape, "features": problem.features_shape}
        inputs = {name: normal(random, arrays.layout(n, shapes[name], BF16)) for n, name in enumerate(shapes)}

        def steps(operands, _):
            return planning.weight_gradient_steps(problem, *operands.values(), target)

        (gradient,) = run_guarded(random, steps, inputs, {"gradient": arrays.weights(problem)._replace(dtype=F32)})
        expected = reference.weight_gradient(problem, *(array for _, array in inputs.values()))
        assert_close(gradient, expected, sum_bound(expected, F32))

    cases(problem, lambda problem: resized(random, problem), check)


@pytest.mark.parametrize("features", BFLOAT_FEATURES)
def test_an_infinity_reaches_only_the_sums_that_have_it(features):
    """Neither the spare half of a word nor the partner of an odd row's last position may bring one in."""
    target, types = replace(host_target(), expanded=features), ConvolutionTypes.uniform(BF16)
    problem = Convolution(1, 2, 5, 16, (Axis(9, 3),), False, types)
    for order in (0, 1, 2), (0, 2, 1):
        x, weights, features = (np.ones(own) for own in (problem.image_shape, problem.weight_shape, (1, 32, 7)))
        x[0, 5, -1] = np.inf
        image, result = Layout.dense(x.shape, BF16, order), Layout.dense(features.shape, BF16, order)
        kernel = Layout.dense(weights.shape, BF16)
        (y,) = run_steps(
            lambda operands: planning.plan(problem, operands, target, planning.Options(), chooser(1)).steps,
            {"source": (image, x), "weights": (kernel, weights)},
            {"destination": result},
        )
        np.testing.assert_array_equal(y.astype(float), reference.forward(problem, x, weights))
        (gradient,) = run_steps(
            lambda operands: planning.weight_gradient_steps(problem, *operands.values(), target),
            {"image": (image, x), "features": (result, features)},
            {"gradient": kernel},
        )
        np.testing.assert_array_equal(gradient.astype(float), reference.weight_gradient(problem, x, features))


@pytest.mark.skipif(not host_target().multiplies_bfloat16, reason="this CPU has no dot product of bfloat16")
@pytest.mark.parametrize("exponents", [(-3, 3), (-70, -60), (-135, -120), (-40, 40)])
@pytest.mark.parametrize("destination", [F32, BF16])
def test_the_expansion_has_the_instructions_bits(exponents, destination):
    numbers, native = np.random.default_rng(0), host_target()
    expanded = replace(native, expanded=("bf16" if platform.machine() in ("aarch64", "arm64") else "avx512bf16",))
    problem = Convolution(1, 1, 22, 32, (Axis(50, 3),), False, ConvolutionTypes(F32, BF16, F32, destination, True))
    x = numbers.standard_normal(problem.input_shape) * 2.0 ** numbers.integers(*exponents, problem.input_shape)
    weights = numbers.standard_normal(problem.weight_shape) * 2.0 ** max(exponents[0], -64 * (exponents[0] > -99))
    inputs = {"source": (Layout.dense(x.shape, F32), x), "weights": (Layout.dense(weights.shape, BF16), weights)}
    results = [
        run_steps(
            lambda operands, own=own: planning.plan(problem, operands, own, planning.Options(), chooser(1)).steps,
            inputs,
            {"destination": Layout.dense(problem.output_shape, destination, (0, 2, 1))},
        )[0]
        for own in (native, expanded)
    ]
    assert results[0].any()
    assert results[0].tobytes() == results[1].tobytes()


@pytest.mark.parametrize("filters", [16, 48, 256])
@pytest.mark.parametrize(
    ("name", "features", "types", "instruction"),
    [
        ("avx512", "+avx512bw,+avx512bf16", (BF16, BF16, F32, BF16, True), "vdpbf16ps"),
        ("avx512", "+avx512bw,+avx512vnni", (U8, I8, I32, U8), "vpdpbusd"),
        ("avx512", "+avx512bw,+avx512vnni", (U8, I16, I32, U8), "vp(dpwssd|maddwd)"),
        ("avx512", "+avx512bw", (U8, I8, I32, U8), "vpmaddwd"),
        ("avx2", "+avx2,+avxvnni", (I8, I8, I32, I8), "vpdpbusd"),
        ("avx2", "+avx2", (U8, I8, I32, U8), "vpmaddwd"),
        ("sse", "+sse2", (U8, I8, I32, U8), "pmaddwd"),
        ("neon", "+dotprod", (U8, I8, I32, U8), "sdot"),
        ("neon", "+dotprod,+i8mm", (U8, I8, I32, U8), "usdot"),
        ("neon", "+bf16", (BF16, BF16, F32, BF16, True), "bfdot"),
    ],
)
def test_the_inner_loops_do_not_spill(name, features, types, instruction, filters):
    target, types = foreign_target(name), ConvolutionTypes(*types)
    target = replace(target, features=f"{target.features},{features}".strip(","))
    epilogue = Epilogue(scale=True, quantises="onnx" if types.has_zero_point else None)
    problem = Convolution(1, 1, 256, filters, (Axis(56, 3), Axis(56, 3)), False, types, epilogue)
    inputs = {"source": Layout.dense(problem.input_shape, types.source, (0, 2, 3, 1))}
    inputs |= dict.fromkeys(epilogue.operands, Layout.dense((filters,), F32))
    operands = numbered(inputs, {"destination": Layout.dense(problem.output_shape, types.destination, (0, 2, 3, 1))})
    strategy = planning._candidates_without_winograd(describe(problem, operands)[0], target)[-1]
    texts = assemblies(lambda: strategy.linked(strategy.most_filters), "Microkernel").values()
    blocks = [block for text in texts for block in re.split(r"\n(?=\.LBB)", text)]
    loops = [found[0] for block in blocks if (found := re.match(r"(?s)(\.LBB\w+):.*?\1\n", block))]
    loops = [loop for loop in loops if len(re.findall(instruction, loop)) >= 6]
    assert loops
    for loop in loops:
        assert not re.search(r"mm\d+.*\(%rsp\)|\(%rsp\).*mm\d|\b[qd]\d+, \[sp", loop), loop
