"""oneDNN's convolutions of bytes:

    dst = round((sums * src_scale * weights_scale + bias) / dst_scale + dst_zero_point)

It multiplies by the reciprocal of `dst_scale`, and adds the zero point before it rounds.
"""

import numpy as np

from sash.epilogue import Epilogue
from sash.errors import SashError
from sash.ops.convolution import Convolve
from sash.ops.quantised import Given, Parameters, for_each, require_bytes
from sash.problems import Array, DType, is_float
from sash.quantisation import BYTES, INT32, checked_scale, checked_zero_point

NAMES = "weight", "bias", "src_scale", "weights_scale", "dst_scale", "src_zero_point", "dst_zero_point", "dst_type"
_DESTINATIONS = {"u8": "uint8", "s8": "int8", "s32": "int32", "f32": "float32"}


def read(op: Convolve, source: DType, given: Given) -> Parameters:
    weight, bias, destination = given["weight"], given.get("bias"), _destination(given)
    require_bytes("the weight", weight.dtype, BYTES[1:])
    channels = op.weights.read(weight.shape, None).outputs(op.transposed)
    if bias is not None and (bias.shape != (channels,) or not (is_float(bias.dtype) or bias.dtype.kind in "iu")):
        raise SashError(f"the bias is {bias.shape} {bias.dtype}. Pass {(channels,)} float32 or int32.")

    def scale(name: str, count: int = 1) -> Array:
        return for_each(name, checked_scale(name, given.get(name, np.array(1))), count)

    def zero_point(name: str, dtype: DType) -> int:
        return int(for_each(name, checked_zero_point(name, given.get(name, np.array(0)), dtype))[0])

    operands: dict[str, Array] = {}
    with np.errstate(all="ignore"):
        if given.keys() & {"src_scale", "weights_scale"}:
            product = scale("src_scale") * scale("weights_scale", channels)
            operands["scale"] = checked_scale("src_scale * weights_scale", product)
        if destination in BYTES or given.keys() & {"dst_scale", "dst_zero_point"}:
            offset = zero_point("dst_zero_point", destination if destination in BYTES else INT32)
            operands["quantisation"] = np.append(
                checked_scale("1 / dst_scale", 1 / scale("dst_scale")), np.float32(offset)
            )
    if bias is not None:
        stays_exact = not operands and destination == INT32 and np.can_cast(bias.dtype, INT32)
        operands["bias" if stays_exact else "shift"] = bias.astype(INT32 if stays_exact else np.float32)
    quantises = "quantisation" in operands
    epilogue = Epilogue(
        "bias" in operands, "scale" in operands, shift="shift" in operands, quantises="onednn" if quantises else None
    )
    return Parameters(weight, zero_point("src_zero_point", source), destination, epilogue, operands)


def _destination(given: Given) -> DType:
    """It goes by oneDNN's name or by NumPy's."""
    value = given["dst_type"].tolist() if "dst_type" in given else "s32"
    name = np.dtype(value).name if isinstance(value, type | np.dtype) else _DESTINATIONS.get(str(value), value)
    if name not in _DESTINATIONS.values():
        raise SashError(f"dst_type={value!r} is unknown. Pass one of {', '.join(map(repr, _DESTINATIONS))}.")
    return np.dtype(name)
