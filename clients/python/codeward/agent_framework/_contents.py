"""The framework's `Content`, as values for code."""

from __future__ import annotations

import typing
from typing import Any

from agent_framework import Content

from .. import _mcp_values


def names_content(annotation: Any) -> bool:
    """Whether a return annotation is `Content`, `list[Content]` or the like."""
    return annotation is Content or any(map(names_content, typing.get_args(annotation)))


def holds_content(value: Any) -> bool:
    """Whether a tool's answer is a `Content`, or a list with one."""
    items = value if isinstance(value, list | tuple) else [value]
    return any(isinstance(item, Content) for item in items)


def value_of(contents: Any, *, is_mcp: bool) -> Any:
    """One content as its value, and several as a list."""
    items = contents if isinstance(contents, list | tuple) else [contents]
    value = _mcp_values.value_of([_block(it) if isinstance(it, Content) else it for it in items])
    if not is_mcp:
        return value
    # The framework has made text of the structured content, and "null" of an empty answer.
    return None if value == "null" else _mcp_values.value_of([], value)


def _block(content: Content) -> _mcp_values.Block:
    if content.type == "text":
        return content.text or ""
    if content.uri is None:
        return content.to_dict(exclude={"additional_properties"})
    # The forms that the runner gives the blocks of a configured MCP server.
    header, _, data = content.uri.partition(",")
    if not (header.startswith("data:") and header.endswith(";base64")):
        return {"type": "resource_link", "uri": content.uri, "mimeType": content.media_type}
    kind = (content.media_type or "").partition("/")[0]
    kind = kind if kind in ("image", "audio") else "data"
    return {"type": kind, "data": data, "mimeType": content.media_type}
