"""Strict conversion between dataclasses and the plain values of YAML and JSON."""

import dataclasses
import json
import math
import types
from collections.abc import Mapping
from typing import Any, Literal, TypeVar, Union, get_args, get_origin, get_type_hints

from nlvideo.errors import UserError, require_choice, suggest

Record = TypeVar("Record")
_WANTED = {bool: "true or false", int: "a whole number", float: "a number", str: "text"}


def to_plain(record: Any) -> dict[str, Any]:
    return json.loads(json.dumps(dataclasses.asdict(record)))


def flatten(tree: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """The leaves of a nested mapping, by dotted key."""
    leaves: dict[str, Any] = {}
    for name, value in tree.items():
        key = f"{prefix}{name}"
        leaves |= flatten(value, f"{key}.") if isinstance(value, Mapping) else {key: value}
    return leaves


def from_plain(kind: type[Record], values: object, key: str = "") -> Record:
    """Build the dataclass `kind`; an error names the dotted key at fault."""
    hints = get_type_hints(kind)
    prefix = f"{key}." if key else ""
    if not isinstance(values, Mapping):
        raise UserError(f"{key}={values} is a group of keys. Set one of: {', '.join(hints)}.")
    for name in values.keys() - hints.keys():
        keys = [prefix + known for known in hints]
        raise UserError(f"{prefix}{name} is not a key.{suggest(prefix + name, keys)}")
    return kind(**{name: _convert(hints[name], values[name], prefix + name) for name in values})


def _convert(hint: Any, value: Any, key: str) -> Any:
    origin, arguments = get_origin(hint), get_args(hint)
    if isinstance(hint, type) and dataclasses.is_dataclass(hint):
        return from_plain(hint, value, key)
    if origin in (Union, types.UnionType):
        if value is None and type(None) in arguments:
            return None
        is_list = isinstance(value, list)
        fitting = (option for option in arguments if (get_origin(option) is tuple) == is_list)
        return _convert(next(fitting, arguments[0]), value, key)
    if origin is Literal:
        require_choice(key, value, arguments)
        return value
    if origin is dict and isinstance(value, Mapping):
        return {name: _convert(arguments[1], item, key) for name, item in value.items()}
    if origin is tuple and isinstance(value, list):
        items = arguments[:1] * len(value) if arguments[-1] is ... else arguments
        if len(items) != len(value):
            raise UserError(f"{key}={value} has {len(value)} values; give {len(items)}.")
        return tuple(_convert(item, one, key) for item, one in zip(items, value, strict=True))
    if hint is float and type(value) in (int, float) and math.isfinite(value):
        return float(value)
    if type(value) is hint and hint is not float:
        return value
    raise UserError(f"{key}={value} has the wrong type; use {_WANTED.get(hint, 'a list [a,b]')}.")
