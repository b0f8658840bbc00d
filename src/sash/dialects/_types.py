"""The types that a framework's sums, averages and norms take."""

from collections.abc import Callable

from sash.errors import SashError
from sash.problems import DType, is_float

ResultType = Callable[[DType, int], DType]


def floats_and(*integers: str) -> ResultType:
    """The result has the input's type, which is a float or one of those named."""

    def result_type(dtype: DType, cells: int) -> DType:
        if not is_float(dtype) and dtype.name not in integers:
            raise SashError(
                f"the input is {dtype}, but this operation takes {', '.join(('floats', *integers))} only. "
                "Pass x.astype('float32'), or use a plain function such as sash.avg_pool, which takes integers."
            )
        return dtype

    return result_type


floats = floats_and()
