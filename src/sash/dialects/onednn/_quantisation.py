"""oneDNN's convolutions of bytes:

    dst = round((sums * (src_scale * weights_scale) + bias) * (1 / dst_scale) + dst_zero_point)

Unlike ONNX, it adds the zero point before it rounds.
"""

import numpy as np

from sash.epilogue import Epilogue
from sash.errors import SashError
from sash.ops.convolution import Convolve
from sash.ops.quantised import Given, Parameters, as_vector, require_bytes
from sash.problems import Array, DType, is_float
from sash.quantisation import BYTES, INT32, checked_factor, checked_scale, checked_zero_point

NAMES = "weight", "bias", "src_scale", "weights_scale", "dst_scale", "src_zero_point", "dst_zero_point", "dst_type"
_DESTINATIONS = {"u8": "uint8", "s8": "int8", "s32": "int32", "f32": "float32"}


def read(op: Convolve, source: DType, given: Given) -> Parameters:
    weight, bias, destination = given["weight"], given.get("bias"), _destination(given)
    require_bytes("the weight", weight.dtype, BYTES[1:])
    channels = op.weights.read(weight.shape, None).outputs(op.transposed)
    if bias is not None and (bias.shape != (channels,) or not (is_float(bias.dtype) or bias.dtype.kind in "iu")):
        raise SashError(f"the bias is {bias.shape} {bias.dtype}. Pass {(channels,)} float32 or int32.")

    def scale(name: str, count: int = 1) -> Array:
        return as_vector(name, checked_scale(name, given.get(name, np.array(1))), count)

    def zero_point(name: str, dtype: DType) -> int:
        return int(as_vector(name, checked_zero_point(name, given.get(name, np.array(0)), dtype))[0])

    source_zero_point = zero_point("src_zero_point", source)
    offset = zero_point("dst_zero_point", destination if destination in BYTES else INT32)
    has_scales = not given.keys().isdisjoint(["src_scale", "weights_scale", "dst_scale"])
    if destination == INT32 and not has_scales and (bias is None or bias.dtype.kind in "iu"):
        total = offset + (np.zeros(channels) if bias is None else bias.astype(np.float64))
        if abs(total).max() < 2**31:  # Nothing needs floats, so the result stays exact.
            return Parameters(weight, source_zero_point, INT32, Epilogue(bias=True), {"bias": total.astype(INT32)})

    operands = {} if bias is None else {"shift": bias.astype(np.float32)}
    with np.errstate(all="ignore"):
        if given.keys() & {"src_scale", "weights_scale"}:
            product = scale("src_scale") * scale("weights_scale", channels)
            operands["scale"] = checked_factor("src_scale * weights_scale", product)
        if destination in BYTES or given.keys() & {"dst_scale", "dst_zero_point"}:
            operands["quantisation"] = np.append(
                checked_factor("1 / dst_scale", 1 / scale("dst_scale")), np.float32(offset)
            )
    epilogue = Epilogue(scale="scale" in operands, shift="shift" in operands)
    epilogue = epilogue._replace(quantises="onednn") if "quantisation" in operands else epilogue
    return Parameters(weight, source_zero_point, destination, epilogue, operands)


def _destination(given: Given) -> DType:
    """It goes by oneDNN's name or by NumPy's."""
    value = given["dst_type"].tolist() if "dst_type" in given else "s32"
    name = getattr(value, "__name__", _DESTINATIONS.get(str(value), str(value)))
    if name not in _DESTINATIONS.values():
        raise SashError(f"dst_type={value!r} is unknown. Pass one of {', '.join(map(repr, _DESTINATIONS))}.")
    return np.dtype(name)
