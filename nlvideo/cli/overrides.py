"""Overrides as users type them, in the form that Hydra's grammar wants."""

import os
import re

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, Quote, QuotedString
from hydra.errors import HydraException

from nlvideo.errors import UserError

_PATH_KEYS = {
    "checkpoint",
    "init",
    "run.dir",
    *(f"data.{key}" for key in ("root", "train", "val", "test", "classes", "prefix")),
}


def quoted(text: str) -> str:
    """Text that Hydra passes on unchanged, with no `${}` filled in."""
    escaped = re.sub(r"(\\*)\$\{", lambda found: found[1] * 2 + r"\${", text)
    return QuotedString(escaped, Quote.single).with_quotes()


def quote_paths(arguments: list[str], *, sweep: bool) -> list[str]:
    """In a sweep a comma separates paths, unless the whole text is one that exists."""
    overrides = []
    for argument in arguments:
        key, equals, value = argument.partition("=")
        if not equals:
            raise UserError(
                f"{argument} is not an override. Write key=value, as in data.root=videos/"
            )
        exists = os.path.exists(os.path.expanduser(value))
        already = value == "null" or re.fullmatch(r"(['\"]).*\1", value)
        if key.lstrip("+") in _PATH_KEYS and (exists or not already):
            several = sweep and not exists and key != "run.dir"
            value = ",".join(map(quoted, value.split(",") if several else [value]))
        overrides.append(f"{key}={value}")
    return overrides


def parse(overrides: list[str]) -> list[Override]:
    parsed = []
    for override in overrides:
        try:
            parsed.append(OverridesParser.create().parse_override(override))
        except HydraException:
            raise UserError(
                f"Cannot read {override}. Write key=value, a list as key=[a,b], and text with "
                "unusual characters in quotes, as in \"key='a (b)'\"."
            ) from None
    return parsed
