"""The functions, methods and layers that treat each cell alone, known by their names in any framework."""

import re

_KEEPS_ALL = r"identity|dropout|contiguous|clone|copy|detach|alias|cpu|cuda|numpy|from_?numpy|as(contiguous)?array"
_CASTS = (
    r"float|double|half|bfloat|to(_?copy)?|type(_?as)?|astype|cast|as_?tensor|convert_?to_?tensor|(de)?quantizelinear"
)
_KEEPS_ZERO = r"(leaky_?|p|r)?relu|[cgs]?elu|silu|(hard_?)?(swish|tanh)|mish|softsign|abs(olute)?|neg(ative)?|sign"
_OTHERS = (
    r"softplus|(hard_?|log_?)?(sigmoid|tanh|swish)|act(ivation)?(_fn)?|clamp(_min|_max)?|clip(_by_value)?|exp(m1)?"
    r"|log(1p)?|r?sqrt|square|pow(er)?|sin|cos|erf|round|floor|ceil|add|sub(tract)?|mul(tiply)?|(true_?)?div(ide)?"
    r"|maximum|minimum|nan_?to_?num|masked_fill|bias_add|batch_?norm(alization)?|bn"
)


def _matches(name: str, *patterns: str) -> bool:
    """Case does not count, nor does a number as in relu6, bn2 or Dropout2d."""
    return bool(re.fullmatch(rf"({'|'.join(patterns)})(\dd|[\d_]*)", name, re.IGNORECASE))


def keeps_values(name: str) -> bool:
    return _matches(name, _KEEPS_ALL, _CASTS)


def keeps_zeros(name: str) -> bool:
    return _matches(name, _KEEPS_ALL, _CASTS, _KEEPS_ZERO)


def is_elementwise(name: str) -> bool:
    return _matches(name, _KEEPS_ALL, _CASTS, _KEEPS_ZERO, _OTHERS)


def is_never_negative(name: str) -> bool:
    return _matches(name, "relu|abs(olute)?|(hard_?)?sigmoid|softplus|exp|square")
