"""oneDNN's convolution primitives, on tensors whose axes are in its logical order: batch, channels, then the rest."""

from collections.abc import Sequence
from dataclasses import replace

from sash.dialects._arguments import listed, refusal
from sash.dialects._convolving import KERNEL, lengthened, sliding, spreading
from sash.dialects._layout import DataFormat
from sash.dialects._placing import Window
from sash.dialects.onednn._quantisation import NAMES, read
from sash.dialects.onednn._spelling import read_window
from sash.ops.convolution import Convolve, Place
from sash.ops.operation import operation
from sash.ops.quantised import ConvolveFloatsOrBytes
from sash.ops.weights import GroupsFirst


@operation
def convolution(
    strides: Sequence[int], dilations: Sequence[int], padding_l: Sequence[int], padding_r: Sequence[int]
) -> Convolve:
    """A convolution. A dilation of 0 is none. The weight is ([groups,] outputs, inputs, *kernel), for each group."""
    window = _open_window(strides, dilations, padding_l, padding_r)
    rank = len(window.stride)
    return _operation(sliding(DataFormat(rank), window), rank, transposed=False)


@operation
def deconvolution(
    strides: Sequence[int], dilations: Sequence[int], padding_l: Sequence[int], padding_r: Sequence[int]
) -> Convolve:
    """A transposed convolution, with the weight as in `convolution`. A lower `padding_r` lengthens the output."""
    window = _open_window(strides, dilations, padding_l, padding_r)
    rank = len(window.stride)
    place = spreading(DataFormat(rank), window, lengthened((0,) * rank))
    return _operation(place, rank, transposed=True)


def _operation(place: Place, rank: int, *, transposed: bool) -> Convolve:
    weights = GroupsFirst(rank, transposed)
    return ConvolveFloatsOrBytes(place, weights, transposed, rank=rank, read=read, names=NAMES, least=1)


def _open_window(strides: object, dilations: object, padding_l: object, padding_r: object) -> Window:
    if (rank := len(listed("strides", strides))) > 3:
        raise refusal("strides", strides, f"has {rank} entries. Pass 1 to 3.")
    return replace(read_window((1,) * rank, strides, dilations, padding_l, padding_r, pooling=False), name=KERNEL)
