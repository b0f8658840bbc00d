"""The syntax of a pasted call. The text is parsed, and never evaluated."""

import ast
import operator
import re
import unicodedata
import warnings
from collections.abc import Collection
from typing import NamedTuple

from sash.errors import SashError

LONGEST_CALL = 2000  # characters
LONGEST_CONFIG = 20_000
DEEPEST_LIST = 2  # a list of pairs
DEEPEST_SUM = 16  # operators inside one another

EXAMPLE = "Write it like 'torch.max_pool2d(3, stride=2)', 'nn.MaxPool2d(3, 2)' or 'avg_pool(2, axes=(0, 1))'."

# What word processors and web pages make of quotes and minus signs, and the invisible marks that they leave.
_TYPOGRAPHY = str.maketrans("\u2018\u2019\u201c\u201d\u2212\u2013", "''\"\"--", "\u200b\ufeff`")
_PROMPT = re.compile(r"^[ \t]*(>>>|\.\.\.|In \[\d+\]:) ", re.MULTILINE)
_LABEL = re.compile(r"\([\w.-]+\): *(\d+ x )?")  # of a layer in a printed model
_BIAS = re.compile(r"(?i)bias|(?<![a-z])b(?![a-z])")  # Another name may be a residual's.
_OPERATORS = {ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.FloorDiv: operator.floordiv}
_TYPE = re.compile(r"(j?np|numpy|tf|tensorflow)\.(u?int\d+|b?float\d+)")


def tidied(text: str) -> str:
    return unicodedata.normalize("NFKC", text).translate(_TYPOGRAPHY).strip()


class Line(NamedTuple):
    call: ast.Call
    applied: list[ast.expr]  # The call's result is applied to these arrays.
    bias: ast.expr | None  # This is added to the result.


def find_call(text: str) -> Line:
    """The call in a line of source or of a printed model. A bare dictionary is a Keras layer's configuration."""
    if len(text) > (longest := LONGEST_CONFIG if "{" in text[:100] else LONGEST_CALL):
        raise SashError(f"the call has {len(text)} characters. Shorten it to at most {longest}.")
    source = _PROMPT.sub("", tidied(text)).strip()
    source = source[label.end() :] if (label := _LABEL.match(source)) else source
    try:
        with warnings.catch_warnings(action="ignore"):
            statements = ast.parse(source.strip()).body
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:  # the last two: nested too deeply
        reason = getattr(error, "msg", "it is nested too deeply" if not isinstance(error, ValueError) else error)
        raise SashError(f"cannot read the call {text!r:.80}: {reason}. {EXAMPLE}") from None
    match statements:
        case [ast.Expr(value=node) | ast.Assign(value=node) | ast.AnnAssign(value=node) | ast.Return(value=node)]:
            match node:
                case ast.Tuple(elts=[only]):  # a line of a list, with its comma
                    node = only
            bias: ast.expr | None = None
            match node:
                case ast.Dict():
                    node = ast.Call(ast.Name("deserialize"), [node], [])
                case ast.Call(func=ast.Attribute(attr="add" | "append"), args=[ast.Call() as layer], keywords=[]):
                    node = layer  # as in model.add(Conv2D(8, 3))
                case ast.Call(func=ast.Attribute(attr="bias_add"), args=[ast.Call() as inner, ast.expr() as added]):
                    node, bias = inner, added
                case ast.BinOp(left=ast.Call() as inner, op=ast.Add(), right=added) if _BIAS.search(quoted(added)):
                    node, bias = inner, added
            arrays: list[ast.expr] = []
            match node:
                case ast.Call(func=ast.Call() as made, args=[_, *_] as arrays, keywords=[]):
                    node = made if all(map(is_array, arrays)) else None  # as in nn.MaxPool2d(2)(x)
            if isinstance(node, ast.Call) and dotted(node.func):
                return Line(node, arrays, bias)
    raise SashError(f"{text!r:.80} is not a call of one operation. {EXAMPLE}")


def dotted(node: ast.expr) -> str:
    """A name such as tf.nn.pool, or nothing if the node is something else."""
    names = []
    while isinstance(node, ast.Attribute):
        names.append(node.attr)
        node = node.value
    return ".".join([node.id, *reversed(names)]) if isinstance(node, ast.Name) else ""


def keywords_of(call: ast.Call) -> dict[str, ast.expr]:
    keywords = {keyword.arg: keyword.value for keyword in call.keywords if keyword.arg}
    if len(keywords) < len(call.keywords):
        raise SashError("the call repeats a keyword or uses **. Name each argument once.")
    return keywords


def is_array(node: ast.expr) -> bool:
    """Whether this may stand for an array, as x, self.weight, F.relu(x) and ... do."""
    match node:
        case ast.Constant(value=value):
            return value is Ellipsis
        case ast.Starred() | ast.List() | ast.Tuple():
            return False
    return _named_number(node) is None and any(isinstance(part, ast.Name) for part in ast.walk(node))


def literal(node: ast.expr, words: Collection[str] = (), depth: int = 0) -> object:
    """`words` stand for themselves, as a printed model has them without quotes."""
    if (number := _named_number(node)) is not None:
        return number
    if (whole := _worked_out(node)) is not None:
        if abs(whole) >> 64:
            raise SashError(f"{quoted(node)} does not fit in 64 bits. Pass a smaller number.")
        return whole
    match node:
        case ast.Constant(value=bool() | float() | str() | None as value):
            return value
        case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=float(number))):
            return -number
        case ast.Name(id=word) if word in words:
            return word
        case ast.Attribute(attr=name) if _TYPE.fullmatch(dotted(node)):
            return name
        case ast.List(elts=items) | ast.Tuple(elts=items) if depth < DEEPEST_LIST:
            return tuple(literal(item, words, depth + 1) for item in items)
    raise SashError(
        f"{quoted(node)} is not a literal that a call may hold. Replace a variable by its value. "
        f"Use numbers, inf, quoted text, True, False, None, and lists at most {DEEPEST_LIST} deep."
    )


def quoted(node: ast.expr) -> str:
    try:
        return f"{ast.unparse(node)!r:.80}"
    except (RecursionError, ValueError):
        return "a deeply nested argument"


def _worked_out(node: ast.expr, depth: int = 0) -> int | None:
    """Whole-number arithmetic, which is what is left of ngf * 8 or (k - 1) // 2 once the variables are replaced."""
    match node:
        case ast.Constant(value=int(number)) if not isinstance(number, bool):
            return number
        case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=int(number))):
            return -number
        case ast.BinOp(left=left, op=op, right=right) if type(op) in _OPERATORS and depth < DEEPEST_SUM:
            first, second = _worked_out(left, depth + 1), _worked_out(right, depth + 1)
            if first is not None and second is not None and (second or not isinstance(op, ast.FloorDiv)):
                return int(_OPERATORS[type(op)](first, second))
    return None


def _named_number(node: ast.expr) -> float | None:
    sign = 1
    if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub):
        sign, node = -1, node.operand
    match node:
        case ast.Call(func=ast.Name(id="float"), args=[ast.Constant(value="inf" | "-inf" | "nan" as word)]):
            return sign * float(word)
    found = re.fullmatch(r"(?:(?:math|np|numpy|torch)\.)?(inf|nan)", dotted(node))
    return sign * float(found[1]) if found else None
