"""sash gives the answers, and makes the refusals, that were recorded for each framework."""

import importlib

import numpy as np
import pytest

import sash
import sash.reference

from .cases import Case, make_array, read_cases
from .comparison import assert_matches

CASES = read_cases()

each_case = pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case.id}-{case.op}")


@each_case
def test_compiled(case):
    check(case, lambda op, *inputs: op(*inputs))


@each_case
def test_reference(case):
    check(case, sash.reference.evaluate)


@pytest.mark.parametrize("case", [case for case in CASES if case.grad], ids=lambda case: f"{case.id}-{case.op}")
def test_gradients(case):
    op = make_operation(case)
    for arrange in (np.asarray, second_axis_innermost):
        inputs, grad = [arrange(array) for array in case.make_inputs()], arrange(make_array(case.grad))
        result, pullback = op.vjp(*inputs)
        assert_matches(case, "out0", result[0] if isinstance(result, tuple) else result)
        for gradients in op.backward(grad, *inputs), pullback(grad):
            assert [gradient is None for gradient in gradients] == [array.dtype.kind == "i" for array in inputs]
            for position, gradient in enumerate(gradients):
                if gradient is not None:
                    assert_matches(case, f"grad{position}", gradient)


def check(case: Case, evaluate) -> None:
    for arrange in (np.asarray, second_axis_innermost):
        inputs = [arrange(array) for array in case.make_inputs()]
        if case.error:
            with pytest.raises(sash.SashError):
                evaluate(make_operation(case), *inputs)
        else:
            check_outputs(case, evaluate, inputs)
        for array, original in zip(inputs, case.make_inputs(), strict=True):
            np.testing.assert_array_equal(array, original, err_msg="an input was changed")


def check_outputs(case: Case, evaluate, inputs: list[np.ndarray]) -> None:
    op = make_operation(case)
    result = evaluate(op, *inputs)
    outputs = result if isinstance(result, tuple) else (result,)
    assert len(outputs) == case.outputs
    for position, output in enumerate(outputs):
        assert_matches(case, f"out{position}", output)
    shape_is_an_input = case.op == "MaxUnpool" and len(inputs) == 3
    if not shape_is_an_input:
        assert op.output_shape(*(array.shape for array in inputs)) == outputs[0].shape


def make_operation(case: Case):
    return getattr(importlib.import_module(f"sash.dialects.{case.dialect}"), case.op)(**case.args)


def second_axis_innermost(array: np.ndarray) -> np.ndarray:
    """The same values in another memory order: channels last, if the call is channels first."""
    if array.ndim < 3:
        return array
    return np.moveaxis(np.moveaxis(array, 1, -1).copy(), -1, 1)
