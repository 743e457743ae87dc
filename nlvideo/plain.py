"""Strict conversion between dataclasses and the plain values of YAML and JSON."""

import dataclasses
import json
import math
import os
import types
from collections.abc import Mapping
from functools import cache
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

from nlvideo.errors import UserError, require_choice, suggest

_WANTED = {bool: "true or false", int: "a whole number", float: "a number", str: "text"}


def to_plain(record: Any) -> dict[str, Any]:
    return json.loads(json.dumps(dataclasses.asdict(record)))


def as_plain(value: Any) -> Any:
    """A value from a user's program as YAML would hold it: paths as text, tuples as lists."""
    if isinstance(value, Mapping):
        return {name: as_plain(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [as_plain(item) for item in value]
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return value.tolist() if hasattr(value, "tolist") else value  # NumPy's numbers


def flatten(tree: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """The leaves of a nested mapping, by dotted key."""
    leaves: dict[str, Any] = {}
    for name, value in tree.items():
        key = f"{prefix}{name}"
        leaves |= flatten(value, f"{key}.") if isinstance(value, Mapping) else {key: value}
    return leaves


def nest(leaves: Mapping[str, Any]) -> dict[str, Any]:
    """The opposite of `flatten`, for keys with at most one dot."""
    tree: dict[str, Any] = {}
    for key, value in leaves.items():
        group, _, name = key.rpartition(".")
        if group not in leaves:  # `from_plain` refuses a group that was given a single value
            (tree.setdefault(group, {}) if group else tree)[name] = value
    return tree


def shown(value: object) -> str:
    """A value as it would be typed."""
    if isinstance(value, list):
        return f"[{','.join(map(shown, value))}]"
    return value if isinstance(value, str) else json.dumps(value)


def from_plain[Record](kind: type[Record], values: object, key: str = "") -> Record:
    """Build the dataclass `kind`; an error names the dotted key at fault."""
    hints = _field_types(kind)  # type: ignore[arg-type]  # a class is hashable
    prefix = f"{key}." if key else ""
    if not isinstance(values, Mapping):
        raise UserError(f"{key}={values} is a group of keys. Set one of: {', '.join(hints)}.")
    for name in values.keys() - hints.keys():
        keys = [prefix + known for known in hints]
        raise UserError(f"{prefix}{name} is not a key.{suggest(prefix + name, keys)}")
    return kind(**{name: _convert(hints[name], values[name], prefix + name) for name in values})


@cache
def _field_types(kind: Any) -> dict[str, Any]:
    hints = get_type_hints(kind)
    return {field.name: hints[field.name] for field in dataclasses.fields(kind)}


def _convert(hint: Any, value: Any, key: str) -> Any:
    origin, arguments = get_origin(hint), get_args(hint)
    if isinstance(hint, type) and dataclasses.is_dataclass(hint):
        return value if isinstance(value, hint) else from_plain(hint, value, key)
    if origin in (Union, types.UnionType):
        if value is None and type(None) in arguments:
            return None
        return _convert(_member_for(value, arguments), value, key)
    if origin is Literal:
        require_choice(key, value, arguments)
        return value
    if hint is Any:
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


def _member_for(value: object, members: tuple[Any, ...]) -> Any:
    """The member of a union that `value` is meant as, or else the first."""
    for member in members:
        if get_origin(member) is tuple and isinstance(value, list):
            return member
        if get_origin(member) is Literal and value in get_args(member):
            return member
    return members[0]
