"""Records as JSON."""

import json
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any, ClassVar


class Record:
    """The base of every record that an API function returns."""

    omits_null_fields: ClassVar[bool] = False

    def to_dict(self) -> dict[str, Any]:
        """Return the object that `--json` writes, as dicts, lists, strings and numbers."""
        return to_json_value(self)

    def to_json(self) -> str:
        """Return the line that `--json` writes."""
        return to_json(self)


def to_json(record: object) -> str:
    """Return one line of ASCII, so that any file name survives any terminal encoding."""
    return json.dumps(to_json_value(record), allow_nan=False)


def to_json_value(value: object) -> Any:
    """Convert records to dicts and lists, with floats rounded to four decimals."""
    match value:
        case float():
            return round(float(value), 4) + 0.0
        case Path():
            return str(value)
        case dict():
            return {name: to_json_value(item) for name, item in value.items()}
        case tuple() | list():
            return [to_json_value(item) for item in value]
        case _ if is_dataclass(value):
            members = {field.name: getattr(value, field.name) for field in fields(value) if field.repr}
            omits_nulls = isinstance(value, Record) and value.omits_null_fields
            return {
                name: to_json_value(item)
                for name, item in members.items()
                if item is not None or not omits_nulls
            }
        case _:
            return value
