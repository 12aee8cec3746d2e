"""What `validate` needs to know of the check. This file must not import torch."""

from specrunner import Manifest

MANIFEST = Manifest(
    name="batch_independent",
    module="batch_independence.check",
    settings_schema={
        "type": "object",
        "properties": {"axis": {"type": "integer", "minimum": 0, "description": "The batch axis."}},
        "additionalProperties": False,
    },
)
