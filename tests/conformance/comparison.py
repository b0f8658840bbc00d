"""What it takes for an array to count as the framework's answer."""

import numpy as np

from .cases import Case

TOLERANCE_BY_ITEMSIZE = {2: 2e-3, 4: 2e-5, 8: 1e-11}  # as a share of the largest expected value


def assert_matches(case: Case, name: str, actual: np.ndarray) -> None:
    expected = case.stored(name)
    assert isinstance(actual, np.ndarray), f"{name} is a {type(actual).__name__}, not an array"
    assert actual.shape == expected.shape, f"{name} has shape {actual.shape}, not {expected.shape}"
    assert actual.dtype == expected.dtype, f"{name} has dtype {actual.dtype}, not {expected.dtype}"
    if expected.dtype.kind == "f" and not only_selects(case, name):
        np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance(case, expected), err_msg=name)
    else:
        np.testing.assert_array_equal(actual, expected, err_msg=name)


def only_selects(case: Case, name: str) -> bool:
    """Whether each value is one of the input's, as a maximum is. Nothing rounds then, so it must be equal."""
    arguments = {"pool_type": "max"} | case.args if case.op == "Pooling" else case.args  # This is MXNet's default.
    words = [case.op, *(value for value in arguments.values() if isinstance(value, str))]
    return name.startswith("out") and any("max" in word.lower() for word in words)


def tolerance(case: Case, expected: np.ndarray) -> float:
    # Paddle rounds some steps of a float64 call to float32.
    itemsize = min(expected.itemsize, 4) if case.dialect == "paddle" else expected.itemsize
    # An empty window's -FLT_MAX must not set the scale, or any value would pass.
    magnitudes = np.abs(expected)
    return TOLERANCE_BY_ITEMSIZE[itemsize] * float(magnitudes[magnitudes < 1e30].max(initial=1e-3))
