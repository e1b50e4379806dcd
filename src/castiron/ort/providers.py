"""Execution providers and devices, of which there is one: the CPU."""

import warnings
from collections.abc import Sequence
from typing import Any, TypeAlias

CPU = "CPUExecutionProvider"
_HARMLESS = (CPU, "AzureExecutionProvider")  # ONNX Runtime's CPU build lists both as available.

Providers: TypeAlias = Sequence[str | tuple[str, dict[Any, Any]]] | None


def get_available_providers() -> list[str]:
    return [CPU]


get_all_providers = get_available_providers


def get_device() -> str:
    return "CPU"


def check_providers(providers: Providers) -> None:
    for provider in providers or ():
        name = provider[0] if isinstance(provider, tuple) else provider
        if not isinstance(name, str):
            raise ValueError(f"a provider is a name or a (name, options) tuple, not {provider!r}")
        if name not in _HARMLESS:
            message = f"Specified provider {name!r} is not available; castiron runs on the CPU"
            warnings.warn(message, stacklevel=3)


def check_device(device_type: str) -> None:
    if device_type.lower() != "cpu":
        raise RuntimeError(f"castiron cannot use memory on the device {device_type!r}")
