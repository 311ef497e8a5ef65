"""A call's arguments as JSON. `tools/typing/card.rs` describes the table of types."""

from __future__ import annotations

from .tables import records
from .values import convert, encode, encoder, is_instance

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_TEXT = ("Any", "str", "Literal")


def _simpler(value: Any) -> object:
    """One step towards JSON."""
    if isinstance(value, (set, frozenset)):
        try:
            return sorted(value)
        except TypeError:
            return list(value)
    if isinstance(value, range):
        return list(value)
    if is_instance(value, "datetime", "timedelta"):
        size = abs(value)
        seconds = f"{size.seconds}.{size.microseconds:06}".rstrip("0").rstrip(".")
        return f"{'-' * (value.days < 0)}P{size.days}DT{seconds}S"
    if is_instance(value, "datetime", "datetime", "time") and value == value:
        # Some validators take UTC in no other spelling.
        return value.isoformat().replace("+00:00", "Z")
    other = records(value)
    return convert(value) if other is value else other


_encode = encoder(_simpler)


def encode_arguments(arguments: dict[str, Any], types: list[Any], root: int | None) -> bytes:
    """`root` is the type of the arguments, if they can hold bytes."""
    if root is None:
        try:
            return _encode(arguments)
        except (TypeError, ValueError):
            pass  # It holds NaN, a key such as a date, or something that is about to be named.
    walk = _Walk(types)
    forms = walk.options([] if root is None else [root])
    plain = {}
    for name, value in arguments.items():
        plain[name] = walk.plain(name, value, walk.inner(forms, name))
        # Within data NaN means missing. A whole argument that became None might mean "no limit".
        if plain[name] is None and (
            isinstance(value, float) or is_instance(value, "numpy", "number")
        ):
            raise ValueError(f"{name} is NaN")
    return encode(plain)


class _Walk:
    """Follows a value together with all the types that it may be meant as."""

    def __init__(self, types: list[Any]) -> None:
        self._types = types

    def options(self, places: list[int]) -> list[Any]:
        unions = (self._types[at][2] if self._types[at][0] == "Union" else [at] for at in places)
        return [self._types[at] for at in {at for union in unions for at in union}]

    def inner(self, options: list[Any], key: str | int) -> list[Any]:
        places = []
        for kind, _, detail in options:
            if kind == "dict" and isinstance(key, str):
                places.append(detail[0].get(key, detail[2]))
            elif kind in ("list", "tuple") and isinstance(key, int):
                places += [detail] if kind == "list" else detail[key : key + 1]
        return self.options([at for at in places if at is not None]) if places else []

    def plain(self, name: str, value: Any, options: list[Any]) -> object:
        if isinstance(value, float):
            return value if value == value else None
        if value is None or isinstance(value, int):
            return value
        if isinstance(value, (str, bytes, bytearray, memoryview)):
            return _as_text(name, value, [option[0] for option in options])
        if isinstance(value, (list, tuple)):
            return [self.plain(name, it, self.inner(options, at)) for at, it in enumerate(value)]
        if not isinstance(value, dict):
            return self.plain(name, _simpler(value), options)
        fields = {}
        for key, item in value.items():
            key = self.plain(name, key, [])
            if isinstance(key, (list, dict)):
                raise TypeError(f"{name} holds a key that is not text or a number")
            key = key if isinstance(key, str) else encode(key).decode()
            fields[key] = self.plain(name, item, self.inner(options, key))
        if len(fields) < len(value):
            raise ValueError(f"{name} holds two keys that are the same as text")
        return fields


def _as_text(name: str, value: Any, kinds: list[str]) -> str:
    """The tool cannot tell base64 from other text, so neither may stand in for the other."""
    if isinstance(value, str):
        if "bytes" in kinds and not any(kind in _TEXT for kind in kinds):
            raise TypeError(f"{name} holds text, where the tool takes bytes")
        return value
    if "bytes" not in kinds:
        raise TypeError(f"{name} holds bytes, where the tool takes none; decode them")
    import binascii

    return str(binascii.b2a_base64(value, newline=False), "ascii")
