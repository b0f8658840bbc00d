"""The runtimes' own arithmetic, where a row of the table of departures needs more than a line of it."""

from collections.abc import Iterable
from dataclasses import replace
from math import prod

from sash.geometry import rules
from sash.geometry.axes import Axis, inside
from sash.onnx.sites import NodeAxis, Site

ORT_CHANNEL_BLOCK = 8  # floats in an AVX2 register


def ceil_differs(along: NodeAxis) -> bool:
    """Whether ceil mode, applied whatever `auto_pad` says, gives another size."""
    return rules.ceil(_padded(along)).outputs != along.outputs


def rounding_up_differs(along: NodeAxis) -> bool:
    """The same, with no last window dropped."""
    return rules.full(_padded(along)).outputs != along.outputs


def has_empty_window(along: NodeAxis) -> bool:
    axis = along.placed
    return any(not inside(axis.window(at), 0, axis.size) for at in _telling_windows(axis.outputs, axis))


def _telling_windows(outputs: int, *axes: Axis) -> Iterable[int]:
    """The first and last windows, and those that begin or end near an edge of the input. The others are like these."""
    reach = axes[0].dilation + 1  # The taps that fall on the input repeat after at most so many windows.
    if outputs <= 12 * reach:
        return range(outputs)
    starts = [edge + axis.left - span for axis in axes for edge in (0, axis.size) for span in (0, axis.span)]
    middles = 0, outputs, *(start // axes[0].stride for start in starts)
    return (at for middle in middles for at in range(max(middle - reach, 0), min(middle + reach + 1, outputs)))


def unpools_short(along: NodeAxis) -> bool:
    return not 0 < along.default_size <= along.outputs


def may_unpool_too_few(site: Site) -> bool:
    """Runtimes compare the numbers of cells, so one long axis can make up for a short one."""
    if not site.unpooled or None in site.sizes:
        return bool(site.unpooled)
    sizes = [along.default_size for (along,) in site.axes]
    return min(sizes) < 1 or prod(sizes) > prod(site.unpooled)


def ort_misplaces_same(site: Site, along: NodeAxis) -> bool:
    """It takes the kernel for the span, lets the total go negative, and divides as C does."""
    total = along.same_total - along.declared.span + along.declared.kernel
    left = _toward_zero(total + (site.auto_pad == "SAME_LOWER"), 2)
    axis = replace(along.declared, left=left, right=total - left)
    outputs = rules.ceil(axis).outputs if site.ceil else _toward_zero(axis.padded - axis.span, axis.stride) + 1
    if outputs != along.outputs or _cells_differ(axis, along.placed):
        return True
    return site.counts_padding and axis.size + axis.right < along.placed.end


def ort_refuses_negative_pads(site: Site) -> bool:
    """Its vectorised pooling does, but for the variant that takes whole blocks of channels."""
    channels = site.shape[1] if site.shape else None
    if site.dtype == "float32" and site.rank == 2 and channels and channels % ORT_CHANNEL_BLOCK == 0:
        return False
    if site.op != "MaxPool":
        return site.op == "AveragePool" and site.opset < 19 and not (site.ceil and site.counts_padding)
    plain = not site.indices and not site.column_major and max(site.dilations) == 1
    return plain and site.dtype in ("float32", "float16", None)


def openvino_miscrops(site: Site, along: NodeAxis) -> bool:
    total, axis = max(0, along.surplus), along.declared
    if site.group > 1 and (site.static or not site.same):
        left = 0
    elif site.static or site.auto_pad == "SAME_UPPER":
        left = total - total // 2
    else:
        left = total // 2 if site.same else axis.left
    return left != along.placed.left or not (along.static or kernel_fits_output(along))


def kernel_fits_output(along: NodeAxis) -> bool:
    return replace(along.declared, size=along.outputs).padded >= along.declared.span + along.extra


def reference_shifts(site: Site, along: NodeAxis) -> bool:
    axis = along.placed
    return _cells_differ(replace(axis, left=axis.left + axis.overhang // 2), axis)


def reference_misplaces_same(site: Site, along: NodeAxis) -> bool:
    axis = along.placed
    if site.auto_pad == "SAME_LOWER" and axis.size % axis.stride:
        return True
    return _cells_differ(replace(axis, left=along.same_total // 2), axis)


def openvino_needs_left_pad(site: Site, along: NodeAxis) -> bool:
    return not along.static and _cells_differ(along.declared, along.placed)


def reference_misreads_pads(site: Site) -> bool:
    """It pads in 2-D alone, reads the sides as top, bottom, left, right, and in ceil mode adds them twice."""
    if site.rank != 2:
        return site.same or any(site.pads)
    return site.pads[1] != site.pads[2] or (site.ceil and any(site.pads))


def reference_miscrops(site: Site, along: NodeAxis) -> bool:
    if site.same and not site.stray_pads:
        return along.surplus < (0 if site.auto_pad == "SAME_UPPER" else -1)
    if not site.requested:
        return along.surplus != 0
    axis = along.declared
    return axis.left != along.placed.left or replace(axis, size=along.outputs).outputs != axis.size


def inference_rounds_up(site: Site, along: NodeAxis) -> bool:
    return ceil_differs(along) if site.opset >= 22 else rounding_up_differs(along)


def inference_follows_pads(site: Site, along: NodeAxis) -> bool:
    if site.op == "ConvTranspose":
        return site.opset >= 11 or (site.same and not site.requested and along.static and along.surplus != 0)
    rule = rules.ceil if site.opset >= 22 else rules.full
    axis = rule(along.declared) if site.ceil else along.declared
    outputs = axis.outputs if site.ceil else _toward_zero(axis.padded - axis.span, axis.stride) + 1
    return site.same and along.static and outputs != along.outputs


def _cells_differ(shifted: Axis, right: Axis) -> bool:
    """Windows as wide as the input may cover the same cells after a shift."""
    return shifted.left != right.left and any(
        inside(shifted.window(at), 0, right.size) != inside(right.window(at), 0, right.size)
        for at in _telling_windows(right.outputs, shifted, right)
    )


def _padded(along: NodeAxis) -> Axis:
    """With the padding of `pads` or of SAME, whichever the node has."""
    return replace(along.placed, right=max(along.placed.right, along.declared.right), overhang=0)


def _toward_zero(dividend: int, divisor: int) -> int:
    return dividend // divisor if dividend >= 0 else -(-dividend // divisor)
