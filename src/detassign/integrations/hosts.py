"""Imports a host, and refuses a version that its adapter was not written for."""

import re
from importlib import import_module
from types import ModuleType


def import_host(name: str, extra: str) -> ModuleType:
    """The host's top module. If it is missing, the error says which of this package's extras to install."""
    try:
        return import_module(name)
    except ModuleNotFoundError as error:
        if error.name != name:  # The host is there, and lacks something of its own.
            raise
        raise ModuleNotFoundError(f"{name} is not installed: pip install 'detassign[{extra}]'", name=name) from None


def check_version(host: ModuleType, least: str, below: str) -> None:
    """The version is read from the module, since hosts are distributed under several names."""
    if not _numbers(least) <= _numbers(host.__version__) < _numbers(below):
        raise RuntimeError(
            f"detassign serves {host.__name__} from {least} and before {below}; found {host.__version__}"
        )


def _numbers(version: str) -> tuple[int, ...]:
    return tuple(int(number) for number in re.findall(r"\d+", version)[:3])
