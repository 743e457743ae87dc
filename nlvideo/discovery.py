"""Import every module of a package, so that adding a file to it is all that an extension takes."""

import pkgutil
import sys
from importlib import import_module


def import_all(package: str) -> None:
    for module in pkgutil.iter_modules(sys.modules[package].__path__):
        import_module(f"{package}.{module.name}")
