"""What a framework made of an MCP tool's result, as the value that code gets."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any

Block = str | dict[str, Any]
"""A text, or any other block of content."""


def image_block(media_type: str, data: str) -> Block:
    """The form in which code can hand an image on to the model. `data` is in base64."""
    return {"type": "image", "mimeType": media_type, "data": data}


def value_of(blocks: Sequence[Block], structured: Any = None) -> Any:
    """Follows the runner's rules for the servers that it connects to itself."""
    if structured is None:
        values = [parsed(block) if isinstance(block, str) else block for block in blocks]
        return values if len(values) > 1 else values[0] if values else None
    if isinstance(structured, dict) and structured.keys() == {"result"}:
        structured = structured["result"]
    if attachments := [block for block in blocks if not isinstance(block, str)]:
        fields = structured if isinstance(structured, dict) else {"result": structured}
        return {**fields, "_attachments": attachments}
    return structured


def schema_of_value(output_schema: dict[str, Any] | None) -> dict[str, Any] | None:
    """The schema of what `value_of` gives for a tool with this output schema."""
    if not output_schema or output_schema.get("properties", {}).keys() != {"result"}:
        return output_schema
    definitions = {"$defs": output_schema["$defs"]} if "$defs" in output_schema else {}
    return {**output_schema["properties"]["result"], **definitions}


def parsed(text: str) -> Any:
    """A JSON object or array as its value, and any other text as it is."""
    try:
        return json.loads(text) if text.lstrip().startswith(("{", "[")) else text
    except ValueError:
        return text
