"""`sash.compare`, for two operations or two models."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from sash.errors import SashError
from sash.ops.operation import Operation
from sash.porting.compare_calls import Comparison, compare_operations
from sash.porting.fixes import fix_for, target_of
from sash.porting.models.comparison import ModelComparison, compare_models


def compare(first: Any, second: Any, shape: Sequence[int] | None = None, *others: Sequence[int]) -> Any:
    """Whether two operations or two models agree, where they differ, and what would make the second agree.

    A model is an `nn.Module`, a Keras model, a `ModelProto`, or the path of a .onnx, .keras or .pt2 file. The shapes
    are those of the first's inputs, in its layout. They may be left out where a model has them.
    """
    shapes = [] if shape is None and not others else [shape, *others]
    if isinstance(first, Operation) != isinstance(second, Operation):
        raise SashError("one of the two is an operation, and the other is not. Pass two operations, or two models.")
    result: Comparison | ModelComparison
    result = (
        compare_calls(first, second, shapes) if isinstance(first, Operation) else compare_models(first, second, shapes)
    )
    return result


def compare_calls(
    first: Operation, second: Operation, shapes: Sequence[Any], second_parameters: Sequence[Sequence[int]] = ()
) -> Comparison:
    found, given, has_bias, is_last = compare_operations(first, second, *shapes, second_parameters=second_parameters)
    if found.agree:
        return found
    return replace(found, fix=fix_for(first, given, target_of(second), has_bias=has_bias, is_last=is_last))
