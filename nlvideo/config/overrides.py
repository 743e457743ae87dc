"""Keys and values as users give them, in the form that Hydra's grammar wants."""

import json
import os
import re
from collections.abc import Mapping
from functools import cache
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, Quote, QuotedString
from hydra.errors import HydraException

from nlvideo.data.config import PATH_KEYS
from nlvideo.errors import UserError
from nlvideo.plain import as_plain, flatten

# These take their text as it stands. In a sweep, the first kind may be a list with commas.
_SWEEPABLE_TEXT = {"checkpoint", "init", "model", *PATH_KEYS}
_TEXT = {"run.dir", "data.group", *_SWEEPABLE_TEXT}


def from_arguments(arguments: list[str], *, sweep: bool = False) -> list[str]:
    """In a sweep, a comma separates paths, unless the whole text is one that exists."""
    overrides = []
    for argument in arguments:
        key, equals, value = argument.partition("=")
        if not equals:
            raise UserError(
                f"{argument} is not an override. Write key=value, as in data.root=videos/"
            )
        exists = os.path.exists(os.path.expanduser(value))
        for_hydra = value == "null" or re.fullmatch(r"(['\"]).*\1", value)
        if (name := key.lstrip("+")) in _TEXT and (exists or not for_hydra):
            several = sweep and not exists and name in _SWEEPABLE_TEXT
            value = ",".join(map(quoted, value.split(",") if several else [value]))
        overrides.append(f"{key}={value}")
    return overrides


def from_keys(keys: Mapping[str, Any]) -> list[str]:
    """Text means what it would on the command line. Keys may be dotted or nested."""
    if not isinstance(keys, Mapping):
        raise UserError(f"{keys!r} is not a dict of keys. Write it as {{'data.root': 'videos/'}}.")
    overrides = []
    for key, value in flatten(as_plain(keys)).items():
        if isinstance(value, str):
            overrides.append(f"{key}={quoted(value) if key in _TEXT else value}")
        else:
            overrides.append(f"{key}={_written(key, value)}")
    return overrides


def quoted(text: str) -> str:
    """Text that Hydra's grammar passes on unchanged."""
    return QuotedString(escaped(text), Quote.single).with_quotes()


def escaped(text: str) -> str:
    """Text in which no `${}` is filled in."""
    return re.sub(r"(\\*)\$\{", lambda found: found[1] * 2 + r"\${", text)


@cache  # a sweep parses the same few for each of its jobs
def parse(override: str) -> Override:
    try:
        return OverridesParser.create().parse_override(override)
    except HydraException:
        raise UserError(
            f"Cannot read {override}. Write key=value, a list as key=[a,b], and text with "
            "unusual characters in quotes, as in \"key='a (b)'\"."
        ) from None


def values_of(overrides: list[str]) -> dict[str, Any]:
    """By dotted key."""
    values: dict[str, Any] = {}
    for override in map(parse, overrides):
        values |= flatten({override.key_or_group: override.value()})
    return values


def _written(key: str, value: Any) -> str:
    if isinstance(value, list):
        return f"[{','.join(_written(key, item) for item in value)}]"
    if isinstance(value, str):
        return quoted(value)
    if value is None or isinstance(value, bool | int | float):
        return json.dumps(value)
    raise UserError(f"{key}={value!r} has the wrong type. Use text, a number, a list, or None.")
