"""Validation of API arguments. Each function raises `ValueError`."""

from collections.abc import Collection
from typing import get_args

from forensictool.records import Device


def require_positive(name: str, value: int | None) -> None:
    if value is not None and value < 1:
        raise ValueError(f"{name} must be at least 1, not {value}")


def require_choice(name: str, value: object, choices: Collection[object]) -> None:
    if value not in choices:
        *others, last = map(str, choices)
        raise ValueError(f"{name} must be {', '.join(others)} or {last}, not {value!r}")


def require_device(device: Device) -> None:
    require_choice("device", device, get_args(Device.__value__))
