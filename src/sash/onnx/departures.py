"""Where the runtimes depart from ONNX's specification: one table, which `check` reads and `fix` must satisfy."""

from collections.abc import Callable, Collection
from dataclasses import dataclass

from sash.geometry.sizes import Sizes, repeating
from sash.onnx import quirks
from sash.onnx.sites import GLOBAL_POOLS, SLIDING_POOLS, NodeAxis, Site

ORT, OPENVINO, REFERENCE, INFERENCE = "onnxruntime", "openvino", "onnx.reference", "shape inference"
VERSIONS = {ORT: "1.32", OPENVINO: "2026.5", REFERENCE: "1.24", INFERENCE: "1.24"}  # in which the rows were seen

MAX, AVERAGE, LP = ("MaxPool",), ("AveragePool",), ("LpPool",)
CONV, TRANSPOSED, UNPOOL = ("Conv",), ("ConvTranspose",), ("MaxUnpool",)


@dataclass(frozen=True)
class Departure:
    """It holds for a node that passes `node`, at the sizes where any one axis passes `axis`."""

    runtime: str
    name: str
    ops: tuple[str, ...]
    cause: str
    node: Callable[[Site], object]
    axis: Callable[[Site, NodeAxis], object] | None = None
    # False where the values in the input, or the sizes of other axes, may hide it.
    shows: Callable[[Site], object] = lambda site: True
    # The targets of the CPUs on which it occurs, if not all. It is reported on any host, because models travel.
    cpus: tuple[str, ...] = ()

    @property
    def description(self) -> str:
        return self.cause + f" It occurs on CPUs whose widest vectors are {' or '.join(self.cpus)}." * bool(self.cpus)

    def affected(self, site: Site) -> tuple[Sizes, ...] | None:
        """None if the node is spared, and empty if the size does not matter."""
        if site.op not in self.ops or not self.node(site):
            return None
        if self.axis is None:
            return ()
        found = []
        for entry, alongs in enumerate(site.axes):
            holds = {along.declared.size: bool(self.axis(site, along)) for along in alongs}
            if any(holds.values()):
                axis, static = entry + 2, alongs[0].static
                period = site.strides[entry] * (2 if site.requested else 1)  # a crop is halved
                found.append(Sizes(tuple(holds), axis=axis) if static else repeating(holds, period, axis))
        return tuple(found) or None


# These two concern more than one node, so `check` looks for them itself.
FUNCTION = Departure(
    OPENVINO, "local-function", (), "It loads no local function, and this one holds window nodes.", lambda site: True
)
MISLED = Departure(
    ORT, "misled", (), "It refuses the model, as a later node cannot take the size that is inferred.", lambda site: True
)

DEPARTURES = (
    Departure(
        ORT, "large-pads", SLIDING_POOLS + UNPOOL,
        "It refuses padding as large as the kernel.",
        lambda site: any(pad >= kernel for pad, kernel in zip(site.pads, site.kernel * 2, strict=False)),
    ),
    Departure(
        ORT, "dilated-same-pool", SLIDING_POOLS,
        "It leaves the dilation out of SAME padding, so the output is too small or shifted.",
        lambda site: site.same and max(site.dilations) > 1,
        lambda site, along: along.declared.span > along.declared.kernel and quirks.ort_misplaces_same(site, along),
    ),
    Departure(
        ORT, "dilated-same-conv", CONV,
        "It refuses a dilation beside SAME padding.",
        lambda site: site.same and max(site.dilations, default=1) > 1,
    ),
    Departure(
        ORT, "negative-same-pool", SLIDING_POOLS,
        "Where the stride skips the last cells, its SAME padding goes negative: it shifts the windows or refuses.",
        lambda site: site.same,
        lambda site, along: along.same_total < 0
        and (quirks.ort_refuses_negative_pads(site) or quirks.ort_misplaces_same(site, along)),
    ),
    Departure(
        ORT, "negative-same-conv", CONV,
        "Where the stride skips the last cells, its SAME padding goes negative and shifts the windows.",
        lambda site: site.same,
        lambda site, along: along.same_total < (-3 if site.auto_pad == "SAME_LOWER" else -2),
    ),
    Departure(
        ORT, "valid-ceil", SLIDING_POOLS,
        "It applies ceil_mode under VALID, which gives one window too many.",
        lambda site: site.ceil and site.auto_pad == "VALID",
        lambda site, along: quirks.ceil_differs(along),
    ),
    Departure(
        ORT, "output-padding", TRANSPOSED,
        "It refuses an output_padding as large as the stride, which a dilation allows.",
        lambda site: any(extra >= stride for extra, stride in zip(site.extras, site.strides, strict=True)),
    ),
    Departure(
        ORT, "short-same", TRANSPOSED,
        "Under SAME, with a kernel shorter than the stride, the output is too small.",
        lambda site: site.same and not site.requested,
        lambda site, along: along.surplus < 0,
    ),
    Departure(
        ORT, "long-output", TRANSPOSED,
        "It refuses an output_shape that is a stride or more beyond what the taps reach.",
        lambda site: site.requested,
        lambda site, along: along.outputs >= along.reach + along.declared.stride,
    ),
    Departure(
        ORT, "small-unpool", UNPOOL,
        "It refuses an output_shape with fewer cells than the default one.",
        quirks.may_unpool_too_few,
        lambda site, along: quirks.unpools_short(along),
        shows=lambda site: None not in site.sizes,
    ),
    Departure(
        ORT, "float64", AVERAGE + LP + GLOBAL_POOLS + CONV + TRANSPOSED + UNPOOL,
        "It has no kernel for float64.",
        lambda site: site.dtype == "float64",
    ),
    Departure(
        ORT, "bfloat16", SLIDING_POOLS + GLOBAL_POOLS + CONV + TRANSPOSED + UNPOOL,
        "It has no kernel for bfloat16.",
        lambda site: site.dtype == "bfloat16",
    ),
    Departure(
        ORT, "global-lp", ("GlobalLpPool",),
        "It has no kernel from opset 22 on.",
        lambda site: site.opset >= 22,
    ),
    Departure(
        ORT, "stray-pads", CONV + TRANSPOSED,
        "It refuses pads beside auto_pad, even zeros.",
        lambda site: site.stray_pads,
    ),
    Departure(
        ORT, "quantised-overhang", AVERAGE,
        "Between quantising nodes it counts a ceil-mode overhang as padding, so the last averages are too small.",
        lambda site: site.quantisation.is_fused and site.ceil and site.counts_padding,
        lambda site, along: along.placed.overhang,
    ),
    Departure(
        ORT, "quantised-dilations", AVERAGE,
        "Between quantising nodes it refuses the attribute dilations, even with ones.",
        lambda site: site.quantisation.is_fused and "dilations" in site.attributes,
    ),
    MISLED,
    Departure(
        OPENVINO, "kept-window", MAX,
        "In ceil mode it keeps a last window that starts after the input, so the output is one too long.",
        lambda site: site.ceil and site.auto_pad == "NOTSET",
        lambda site, along: quirks.rounding_up_differs(along),
    ),
    Departure(
        OPENVINO, "auto-pad-ceil", SLIDING_POOLS,
        "It applies ceil_mode under auto_pad, which gives one window too many.",
        lambda site: site.ceil and site.auto_pad != "NOTSET",
        lambda site, along: quirks.rounding_up_differs(along) if site.op == "MaxPool"
        else not site.same and quirks.ceil_differs(along),
    ),
    Departure(
        OPENVINO, "counted-overhang", AVERAGE,
        "It counts the overhang of a ceil-mode window as padding, so the last averages are divided by too much.",
        lambda site: site.ceil and site.counts_padding and any(site.pads),
        lambda site, along: along.placed.overhang,
    ),
    Departure(
        OPENVINO, "scaled-overhang", LP,
        "It scales the norm of a cut ceil-mode window up to a whole one.",
        lambda site: site.ceil and not any(site.pads),
        lambda site, along: along.placed.overhang,
    ),
    Departure(
        OPENVINO, "wide-window", SLIDING_POOLS,
        "It refuses a ceil-mode window that is wider than the padded input. Reported for fixed sizes only.",
        lambda site: site.ceil,
        # On a symbolic axis that would be said of nearly every ceil-mode pool, for inputs smaller than one window.
        lambda site, along: (along.static or site.has_lost_sizes) and along.placed.span > along.placed.padded,
    ),
    Departure(
        OPENVINO, "large-pads", AVERAGE,
        "It refuses padding as large as the window, unless the average counts it.",
        lambda site: not site.counts_padding and any(site.pads),
        lambda site, along: max(along.declared.left, along.declared.right) >= along.declared.span,
    ),
    Departure(
        OPENVINO, "storage-order", MAX,
        "Its indices are wrong for storage_order=1.",
        lambda site: site.indices and site.column_major and site.rank > 1,
        shows=lambda site: all(size and size > 1 for size in site.sizes),
    ),
    Departure(
        OPENVINO, "symbolic-same-indices", MAX,
        "With indices it leaves out SAME padding on a symbolic axis, which shifts the windows.",
        lambda site: site.indices and site.same,
        quirks.openvino_needs_left_pad,
    ),
    Departure(
        OPENVINO, "lowest-integer", MAX,
        "The index is wrong where a window's maximum is the lowest integer of the type.",
        lambda site: site.indices and site.integers,
        shows=lambda site: False,
    ),
    Departure(
        OPENVINO, "one-channel-pads", CONV,
        "From one channel to one at stride 1, padding wider than the kernel on the last axis gives wrong values.",
        lambda site: site.rank > 1 and (site.weight or ())[:2] == (1, 1) and max(site.strides) == 1,
        lambda site, along: along.entry == site.rank - 1
        and max(along.placed.left, along.placed.right) > along.placed.kernel * along.placed.dilation,
        cpus=("avx2",),
    ),
    Departure(
        OPENVINO, "transposed-same", TRANSPOSED,
        "Under SAME it never lengthens the output to size times stride, nor crops it if the shape is symbolic.",
        lambda site: site.same and not site.requested,
        lambda site, along: along.surplus < 0 or (along.surplus and not site.static),
    ),
    Departure(
        OPENVINO, "one-tap-same", TRANSPOSED,
        "Under SAME, with a kernel and a stride of 1, it crops output_padding from the wrong side.",
        lambda site: site.same and not site.requested and site.static,
        lambda site, along: along.declared.kernel == along.declared.stride == 1 and along.placed.left,
    ),
    Departure(
        OPENVINO, "output-shape", TRANSPOSED,
        "It crops the wrong side to reach output_shape, or with a symbolic shape may refuse.",
        lambda site: site.requested,
        quirks.openvino_miscrops,
        shows=lambda site: all(quirks.kernel_fits_output(alongs[0]) for alongs in site.axes),
    ),
    Departure(
        OPENVINO, "small-unpool", UNPOOL,
        "It refuses an output_shape with fewer cells than the default one.",
        quirks.may_unpool_too_few,
        lambda site, along: quirks.unpools_short(along) if site.static else along.static and along.default_size < 1,
    ),
    Departure(
        OPENVINO, "global-lp", ("GlobalLpPool",),
        "It refuses a symbolic batch or number of channels.",
        lambda site: site.shape is None or None in site.shape[:2],
    ),
    Departure(
        OPENVINO, "quantised-padding", AVERAGE,
        "After a dequantising node it counts padding as the integer 0, and not as the zero point.",
        lambda site: site.quantisation.is_shifted and site.counts_padding and (site.same or any(site.pads)),
        lambda site, along: along.placed.left or along.placed.end > along.placed.size + along.placed.overhang,
    ),
    FUNCTION,
    Departure(
        REFERENCE, "auto-pad-ceil", AVERAGE + LP,
        "It refuses ceil_mode beside auto_pad.",
        lambda site: site.ceil and site.auto_pad != "NOTSET",
    ),
    Departure(
        REFERENCE, "negative-same", AVERAGE + LP,
        "Where the stride skips the last cells, its SAME padding goes negative and it fails.",
        lambda site: site.same,
        lambda site, along: along.same_total < 0,
    ),
    Departure(
        REFERENCE, "split-overhang", AVERAGE + LP,
        "It puts half of the ceil-mode overhang on the left, which shifts every window.",
        lambda site: site.ceil,
        quirks.reference_shifts,
    ),
    Departure(
        REFERENCE, "counted-overhang", AVERAGE,
        "It counts the overhang of a ceil-mode window as padding, so the last averages are divided by too much.",
        lambda site: site.ceil and site.counts_padding,
        lambda site, along: along.placed.overhang,
    ),
    Departure(
        REFERENCE, "strided-same", MAX,
        "With a stride or a dilation it misplaces SAME padding, and under SAME_LOWER rounds the size down.",
        lambda site: site.same and not site.dense,
        quirks.reference_misplaces_same,
    ),
    Departure(
        REFERENCE, "stride-1-pads", MAX,
        "At stride 1 it misreads the padding, and gives a wrong size or wrong values, or fails.",
        lambda site: site.dense and quirks.reference_misreads_pads(site),
    ),
    Departure(
        REFERENCE, "stride-1-indices", MAX,
        "At stride 1 its indices are wrong.",
        lambda site: site.dense and site.indices,
        shows=lambda site: all(size and size > 1 for size in site.shape or [None]),
    ),
    Departure(
        REFERENCE, "stride-1-int8", MAX,
        "At stride 1 in 2-D it fails on int8, even without padding.",
        lambda site: site.dense and site.dtype == "int8" and site.rank == 2,
    ),
    Departure(
        REFERENCE, "empty-window", MAX,
        "It fails where a window holds padding alone: for floats at stride 1 in 2-D, and else for integers.",
        lambda site: (not site.dense and site.rank != 2) if site.integers else (site.dense and site.rank == 2),
        lambda site, along: quirks.has_empty_window(along),
    ),
    Departure(
        REFERENCE, "groups", TRANSPOSED,
        "With groups it adds the first group's bias to all, and fails unless inputs and outputs are equally many.",
        lambda site: site.group > 1 and (site.has_third_input or not site.square),
    ),
    Departure(
        REFERENCE, "output-shape", TRANSPOSED,
        "It crops by pads in place of output_shape, and under SAME lengthens the output on the left too.",
        lambda site: site.same or site.requested,
        quirks.reference_miscrops,
    ),
    Departure(
        REFERENCE, "output-padding", TRANSPOSED,
        "It fails on an output_padding as large as the stride, which a dilation allows.",
        lambda site: site.same or not site.requested,
        lambda site, along: along.extra >= along.declared.stride,
    ),
    Departure(
        INFERENCE, "kept-window", SLIDING_POOLS,
        "Before opset 22 it keeps a last ceil-mode window that starts after the input, so the size is one too large.",
        lambda site: site.ceil and site.opset < 22 and site.auto_pad == "NOTSET",
        lambda site, along: along.static and quirks.rounding_up_differs(along),
    ),
    Departure(
        INFERENCE, "auto-pad-ceil", SLIDING_POOLS,
        "It applies ceil_mode under auto_pad, so the size is one too large.",
        lambda site: site.ceil and site.auto_pad != "NOTSET" and not (site.same and site.stray_pads),
        lambda site, along: along.static and quirks.inference_rounds_up(site, along),
    ),
    Departure(
        INFERENCE, "stray-pads", SLIDING_POOLS + CONV + TRANSPOSED,
        "Beside auto_pad it goes by pads, even zeros, and from opset 11 refuses them in a transposed convolution.",
        lambda site: site.stray_pads,
        quirks.inference_follows_pads,
    ),
    Departure(
        INFERENCE, "transposed-same", TRANSPOSED,
        "Under SAME it adds output_padding to the size, and falls short if the kernel is shorter than the stride.",
        lambda site: site.same and not site.requested and not site.stray_pads,
        lambda site, along: along.static
        and min(along.declared.span, along.declared.stride) + along.extra != along.declared.stride,
    ),
    Departure(
        INFERENCE, "small-output", TRANSPOSED,
        "It loses axes where output_shape is smaller than the input.",
        lambda site: site.requested,
        lambda site, along: along.static and along.outputs < along.declared.size,
    ),
)  # fmt: skip


def departures_at(site: Site, runtimes: Collection[str] = VERSIONS) -> list[tuple[Departure, tuple[Sizes, ...]]]:
    """Raises SashError for a node that the specification gives no meaning."""
    site.validate()
    return [(row, sizes) for row in DEPARTURES if row.runtime in runtimes and (sizes := row.affected(site)) is not None]
