"""A Keras layer's configuration, as Python prints it or as JSON, in place of a call."""

import ast
from collections.abc import Mapping
from typing import Any

from sash.cli.syntax import dotted, quoted
from sash.dialects._layers import name_of
from sash.dialects.keras._pasted import LAYERS, class_of
from sash.errors import SashError

_JSON_WORDS = {"true": True, "false": False, "null": None}
_DEEPEST = 16


def expanded(call: ast.Call) -> ast.Call:
    """A call whose one argument is a configuration, as the call of a class with keywords. Others stay as they are."""
    name = dotted(call.func)
    is_layer = name.rpartition(".")[2] in LAYERS
    match call:
        case ast.Call(args=[ast.Dict() as given], keywords=[]) if name.endswith(("from_config", "deserialize")):
            name = name.rpartition(".")[0].rpartition(".")[2] if name.endswith("from_config") else ""
        case ast.Call(args=[], keywords=[ast.keyword(arg=None, value=ast.Dict() as given)]) if is_layer:
            pass
        case _:
            return call
    config = _data(given)
    if isinstance(config.get("config"), Mapping) and "class_name" in config:
        name, config = str(config["class_name"]), config["config"]
    name = name or class_of(config)
    prefix, _, name = name.rpartition(".")
    function = ast.Attribute(ast.Name(prefix or "keras"), name)
    return ast.Call(function, [], [ast.keyword(key, _node(value)) for key, value in config.items()])


def guessed_classes(call: ast.Call) -> list[str]:
    """The class of a pool whose configuration stands alone, which only its name hints at."""
    match call:
        case ast.Call(func=ast.Name("deserialize"), args=[ast.Dict() as given]):
            if not (config := _data(given)).keys() & {"class_name", "kernel_size"}:
                return [class_of(config)]
    return []


def _data(node: ast.expr, depth: int = 0) -> Any:
    match node:
        case ast.Dict(keys=keys, values=values) if depth < _DEEPEST and all(keys):
            names = [str(_data(key, depth + 1)) for key in keys if key]
            return dict(zip(names, [_data(value, depth + 1) for value in values], strict=True))
        case ast.List(elts=items) | ast.Tuple(elts=items) if depth < _DEEPEST:
            return tuple(_data(item, depth + 1) for item in items)
        case ast.Name(id=word) if word in _JSON_WORDS:
            return _JSON_WORDS[word]
        case ast.Constant(value=value):
            return value
        case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=int(number) | float(number))):
            return -number
    raise SashError(f"{quoted(node)} is not data. Paste the configuration as get_config() prints it, or as JSON.")


def _node(value: Any) -> ast.expr:
    if isinstance(value, tuple):
        return ast.Tuple([*map(_node, value)])
    return ast.Constant(name_of(value) if isinstance(value, Mapping) else value)
