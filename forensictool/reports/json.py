"""Records as JSON."""

from forensictool.records.serialization import to_json as to_json
from forensictool.records.serialization import to_json_value as to_json_value
