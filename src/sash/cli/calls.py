"""From the text of a call to an operation. The text is read as literals and never evaluated."""

import ast
import difflib
import importlib
import warnings
from collections.abc import Callable

from sash import dialects
from sash.errors import SashError
from sash.ops.convolution import Convolve
from sash.ops.pooling import Pool, Unpool

Runnable = Pool | Unpool | Convolve

LONGEST_CALL = 2000  # characters
DEEPEST_LIST = 2  # a list of pairs

_EXAMPLE = "Write it like 'torch.max_pool2d(3, stride=2)' or 'avg_pool(2, axes=(0, 1))'."


def parse_call(text: str) -> Runnable:
    match _syntax(text):
        case ast.Call(func=ast.Name(id=name)) as call:
            function = _function("plain", name)
        case ast.Call(func=ast.Attribute(value=ast.Name(id=dialect), attr=name)) as call:
            function = _function("plain" if dialect == "sash" else dialect, name)
        case _:
            raise SashError(f"{text!r:.80} is not a call of an operation. {_EXAMPLE}")
    keywords = {keyword.arg: _literal(keyword.value, text) for keyword in call.keywords if keyword.arg}
    if len(keywords) < len(call.keywords):
        raise SashError("the call repeats a keyword or uses **. Name each argument once.")
    return function(*(_literal(argument, text) for argument in call.args), **keywords)


def _syntax(text: str) -> ast.expr:
    if len(text) > LONGEST_CALL:
        raise SashError(f"the call has {len(text)} characters. Shorten it to at most {LONGEST_CALL}.")
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(text.strip(), mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:  # the last two: nested too deeply
        raise SashError(f"cannot read the call {text!r:.80}: {getattr(error, 'msg', error)}. {_EXAMPLE}") from None


def _function(dialect: str, name: str) -> Callable[..., Runnable]:
    if dialect not in dialects.NAMES:
        raise SashError(f"there is no dialect {dialect!r}. Use one of {', '.join(dialects.NAMES)}.")
    module = importlib.import_module(f"sash.dialects.{dialect}")
    if name not in module.__all__:
        nearest = difflib.get_close_matches(name, module.__all__) or module.__all__
        raise SashError(f"the {dialect} dialect has no operation {name!r}. Try {', '.join(nearest)}.")
    function: Callable[..., Runnable] = getattr(module, name)
    return function


def _literal(node: ast.expr, text: str, depth: int = 0) -> object:
    match node:
        case ast.Constant(value=bool() | int() | float() | str() | None as value):
            return value
        case ast.Name(id="inf" | "nan" as word):
            return float(word)
        case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=int() | float() as number)):
            return -number
        case ast.UnaryOp(op=ast.USub(), operand=ast.Name(id="inf")):
            return float("-inf")
        case ast.List(elts=items) | ast.Tuple(elts=items) if depth < DEEPEST_LIST:
            return tuple(_literal(item, text, depth + 1) for item in items)
    raise SashError(
        f"{ast.get_source_segment(text.strip(), node)!r:.80} is not a literal that a call may hold. "
        f"Use numbers, inf, quoted text, True, False, None, and lists at most {DEEPEST_LIST} deep."
    )
