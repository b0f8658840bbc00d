"""The pooling operators of `mxnet.nd` and `mxnet.nd.contrib`. `cudnn_off` and `name` have no effect."""

from collections.abc import Mapping
from dataclasses import replace

from sash.dialects._arguments import Ints, both_sides, choice, flag, refusal, spread, unwrapped, wholes
from sash.dialects._layout import DataFormat, rank_of
from sash.dialects._placing import Place, Rule, Window, adaptive_on, floor, global_on
from sash.dialects._types import floats
from sash.dialects.mxnet._text import from_text
from sash.geometry import rules
from sash.geometry.axes import Axis, Shape, Windows, ceil_div
from sash.geometry.policies import Extremum, Total
from sash.ops.operation import operation
from sash.ops.pooling import Pool


def _same(axis: Axis) -> Axis:
    return axis.reaching(ceil_div(axis.size, axis.stride))


_CONVENTIONS: dict[str, Rule] = {"valid": floor, "full": rules.full, "same": _same}


@operation
def Pooling(
    kernel: Ints | str = (),
    pool_type: str = "max",
    global_pool: bool | str = False,
    cudnn_off: bool | str = False,
    pooling_convention: str = "valid",
    stride: Ints | str = (),
    pad: Ints | str = (),
    p_value: int | str | None = None,
    count_include_pad: bool | str | None = None,
    layout: str | None = None,
    name: str | None = None,
) -> Pool:
    """The "max", "avg", "sum" or "lp" of each window."""
    flag("cudnn_off", from_text(cudnn_off))
    choice("pooling_convention", pooling_convention, _CONVENTIONS)
    order = choice("layout", from_text(layout), (None, "NCW", "NWC", "NCHW", "NHWC", "NCDHW", "NDHWC"))
    if flag("global_pool", from_text(global_pool)):
        place = _global(order, pooling_convention)
    else:
        window = _window(from_text(kernel), from_text(stride), from_text(pad), pooling_convention)
        place = _sliding(window, _layout(order, len(window.kernel)))
    inclusive = choice("count_include_pad", from_text(count_include_pad), (True, False, None)) is not False
    match choice("pool_type", pool_type, ("max", "avg", "sum", "lp")):
        case "max":
            return Pool(place, Extremum(floor="own"))
        case "avg":
            total = Total("padded" if inclusive else "real", empty_is_zero=True)
        case "sum":
            total = Total()
        case _:
            power = choice("p_value", from_text(p_value), (1, 2, 3))
            total = Total(power=float(power), signed_root=power == 3, flat_at_zero=power > 1)
    return Pool(place, total, result_type=floats)


@operation
def AdaptiveAvgPooling2D(output_size: Ints | str = (), name: str | None = None) -> Pool:
    """The means of 2-D windows that share out the input. No size means 1."""
    size = wholes("output_size", from_text(output_size))
    return Pool(adaptive_on(DataFormat(2), unwrapped(size or 1), least=1), Total("real"), result_type=floats)


def _layout(order: str | None, rank: int) -> DataFormat:
    return DataFormat(rank) if order is None else DataFormat.named("layout", order, rank)


def _leading(name: str, value: object, rank: int, default: int) -> Shape:
    """A bare number is one entry, and spare entries are ignored. The default is also the least value."""
    given = wholes(name, value, least=0)[:rank] or (default,) * rank
    return spread(name, given, wholes(name, given, default), rank)


def _window(kernel: object, stride: object, pad: object, convention: str) -> Window:
    sizes = wholes("kernel", kernel)
    if not 1 <= (rank := len(sizes)) <= 3:
        raise refusal("kernel", kernel, f"has {rank} entries. Pass 1 to 3, as in (2, 2), or global_pool=True.")
    sides = _leading("pad", pad, rank, default=0)
    if convention == "same" and (rank > 1 or any(sides)):
        complaint = f"is for 1-D pooling with no pad, not kernel={kernel} and pad={pad}. Pass 'valid' or 'full'."
        raise refusal("pooling_convention", convention, complaint)
    steps = _leading("stride", stride, rank, default=1)
    return Window("kernel", sizes, steps, both_sides(sides), rule=_CONVENTIONS[convention])


def _sliding(window: Window, layout: DataFormat) -> Place:
    def place(shape: Shape) -> Mapping[int, Windows]:
        if len(window.kernel) != (rank := rank_of(shape, most=3)):
            complaint = f"does not suit an input of shape {shape}. Pass a list of {rank}: a number is not repeated."
            raise refusal("kernel", window.kernel, complaint)
        replace(window, rule=floor).on(layout)(shape)  # under every convention, one whole window must fit
        return window.on(layout)(shape)

    return place


def _global(order: str | None, convention: str) -> Place:
    def place(shape: Shape) -> Mapping[int, Windows]:
        rank = rank_of(shape, most=3)
        if convention == "same" and rank > 1:
            raise refusal("pooling_convention", convention, f"is for 1-D pooling, not {rank}-D. Pass 'valid'.")
        return global_on(_layout(order, rank))(shape)

    return place
