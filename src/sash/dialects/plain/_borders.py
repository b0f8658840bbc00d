"""The argument `border` of the plain functions."""

from dataclasses import replace

from sash.dialects._arguments import refusal
from sash.dialects._placing import Rule
from sash.geometry.axes import Axis, over_border
from sash.geometry.borders import MODES, Border

BorderArgument = str | float | None

_NAMED = {name: Border(mode) for name, mode in MODES.items() if mode != "constant"}
_OTHER_NAMES = {
    "mirror": "SciPy's 'mirror' is 'reflect' here, and SciPy's 'reflect' is 'symmetric'. ",
    "nearest": "SciPy's 'nearest' is 'edge' here. ",
    "replicate": "PyTorch's and OpenCV's 'replicate' is 'edge' here. ",
    "circular": "PyTorch's 'circular' is 'wrap' here. ",
    "constant": "Pass the constant itself, as in border=0. ",
}


def read_border(border: object) -> Border | None:
    if border is None:
        return None
    if isinstance(border, int | float):
        if isinstance(border, int) and not -(2**63) <= border < 2**64:
            raise refusal("border", border, "fits no integer type. Pass it as a float.")
        return Border("constant", border if abs(border) > 2**53 else float(border))  # A float would round it.
    if isinstance(border, str) and border in _NAMED:
        return _NAMED[border]
    hint = _OTHER_NAMES.get(str(border).lower(), "")
    raise refusal("border", border, f"is unknown. {hint}Pass {', '.join(map(repr, _NAMED))} or a number.")


def bordered_rule(rule: Rule, border: Border | None, *, chooses_padding: bool) -> Rule:
    """The windows then fall as they would on the array that np.pad gives."""
    if border is None:
        return rule

    def bordered(axis: Axis) -> Axis:
        if chooses_padding:
            axis = rule(axis)
        else:  # Ceil mode keeps a window that starts in the border, as that holds cells.
            axis = replace(axis, overhang=rule(over_border(replace(axis, border=border))).overhang)
        return replace(axis, border=border if axis.left or axis.right else None)

    return bordered
