"""MXNet passes every argument as text, and its saved models spell them so: "(3, 3)", "True", "None"."""

import re

_WORDS = {"true": True, "false": False, "none": None}
_NUMBER = r"-?[0-9]{1,19}"
_LIST = rf"\s*(?:{_NUMBER}L?\s*,\s*)*(?:{_NUMBER}L?\s*)?"


def from_text(value: object) -> object:
    """The number, tuple, truth value or None that a text spells. Anything else stays as it is."""
    if not isinstance(value, str):
        return value
    text = value.strip()
    if re.fullmatch(_NUMBER, text):
        return int(text)
    if re.fullmatch(rf"\({_LIST}\)|\[{_LIST}\]", text):
        return tuple(map(int, re.findall(_NUMBER, text)))
    return _WORDS.get(text.lower(), value)
