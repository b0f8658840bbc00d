"""The arithmetic that generated code does for itself, and the code for CPUs that are not at hand."""

import ctypes
import re

import ml_dtypes
import numpy as np
import pytest

from sash.dialects import torch
from sash.jit import compiler
from sash.jit.binding import load
from sash.jit.builder import Builder
from sash.jit.compiler import Library
from sash.jit.convert import convert
from sash.jit.memory import Pointer
from sash.jit.powers import power
from sash.jit.target import foreign_target, host_target
from sash.jit.types import I64, POINTER, Type
from sash.pooling.planning import Options
from sash.programs import pooling
from tests.assembly import assemblies

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def apply(function, x, dtype, target=None):
    code, y = Builder(host_target(target)), np.empty(x.shape, dtype)
    with code.function("map", POINTER, POINTER, I64) as (source, result, size):
        for (chunk,) in code.sweep(size, 8):
            value = function((Pointer(source, Type.of(x.dtype)) + chunk.start).load(8))
            (Pointer(result, Type.of(y.dtype)) + chunk.start).store(convert(value, Type.of(y.dtype)))
    library = Library(code.source(), code.source, code.target, "map")
    ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 3)(library.addresses[0])(x.ctypes.data, y.ctypes.data, x.size)
    return y


@pytest.mark.parametrize("target", [None, "sse"])
@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_every_narrow_float_and_every_tie_converts_as_in_numpy(dtype, target):
    every = np.arange(2**16, dtype=np.uint16).view(dtype)
    wide = every.astype(np.float32)
    np.testing.assert_array_equal(apply(lambda value: value, every, np.float32, target), wide)
    ties = wide[:-1] / 2 + wide[1:] / 2
    x = np.concatenate([wide, ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf), np.float32([65520, 1e30])])
    got = apply(lambda value: value, x, dtype, target)
    np.testing.assert_array_equal(got.astype(np.float32), x.astype(dtype).astype(np.float32))


def test_floats_round_to_even_and_saturate():
    x = np.float32([0.5, 1.5, 2.5, -3, 254.5, 255.5, 1e9, np.nan])
    assert apply(lambda value: value, x, np.uint8).tolist() == [0, 2, 2, 0, 254, 255, 255, 0]


@pytest.mark.parametrize("exponent", [1 / 3, 1.5, 3, -2, -0.4, 17, 20])
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 3e-7), (np.float64, 2e-13)])
def test_powers(exponent, dtype, tolerance):
    sizes = np.geomspace(np.finfo(dtype).smallest_subnormal, np.finfo(dtype).max / 2, 5000)
    x = np.concatenate([sizes, -sizes, [0, np.inf, -np.inf, np.nan]]).astype(dtype)
    expected = np.power(x.astype(np.float64), exponent).astype(dtype)
    got = apply(lambda value: power(value, exponent), x, dtype)
    usual = ~(abs(expected) > np.finfo(dtype).max / 16) | np.isinf(x)
    np.testing.assert_allclose(got[usual], expected[usual], rtol=tolerance, atol=np.finfo(dtype).tiny)


@pytest.mark.parametrize(
    ("name", "instruction"),
    [("avx512", r"vmaxps.*zmm"), ("avx2", r"vmaxps.*ymm"), ("sse", r"\tmaxps.*xmm"), ("neon", r"fmax\tv\d+\.4s")],
)
@pytest.mark.parametrize("order", [(0, 1, 2, 3), (0, 2, 3, 1)])
def test_every_target_gets_its_own_vector_code(name, instruction, order):
    target, problem = foreign_target(name), torch.max_pool2d(3, 2).resolve(np.empty((1, 64, 99, 99), np.float32))
    (text,) = assemblies(lambda: pooling.forward(problem, Options(order), order, target)).values()
    assert re.search(instruction, text)
    assert not re.search(r"maxss|fmax\ts|\t(callq?|bl)\t(?!body)", text)


def test_an_arm_cpu_with_scalable_vectors_gets_none(monkeypatch):
    monkeypatch.setattr(load(), "get_process_triple", lambda: "aarch64-unknown-linux-gnu")
    monkeypatch.setattr(load(), "get_host_cpu_name", lambda: "neoverse-v2")
    monkeypatch.setattr(load(), "get_host_cpu_features", lambda: {"neon": True, "sve": True, "sve2-aes": True})
    load().initialize_all_targets(), load().initialize_all_asmprinters()
    source = "define <2 x i64> @f(<2 x i64> %a, <2 x i64> %b) { %c = mul <2 x i64> %a, %b\n ret <2 x i64> %c }"
    assert not re.search(r"\bz\d", compiler.assembly(source, host_target()))
