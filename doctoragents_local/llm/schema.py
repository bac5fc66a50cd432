"""Turn an output type into the JSON schema that constrains a reply."""

import json
from typing import Any

from outlines.models.utils import set_additional_properties_false_json_schema
from outlines.types import JsonSchema
from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema


class _AllRequired(GenerateJsonSchema):
    """Makes every field required. A model would skip a union's `kind` if its default made it optional."""

    def field_is_required(self, field: Any, total: bool) -> bool:
        return True


def reply_schema(output: type[BaseModel]) -> JsonSchema:
    """Return a schema of exactly the fields of `output`, in order, with no room for padding."""
    schema = output.model_json_schema(schema_generator=_AllRequired)
    # Only llguidance reads this key, in process or in vLLM. Pydantic writes tagged unions as `oneOf`.
    schema["x-guidance"] = {"whitespace_flexible": False, "coerce_one_of": True}
    return JsonSchema(json.dumps(set_additional_properties_false_json_schema(schema)))
