"""Content keys: equal settings give equal keys, in any process and on any machine."""

import dataclasses
import hashlib
import json
from functools import cached_property
from pathlib import Path
from types import FunctionType
from typing import Any

import xxhash

from lib.system.own_code import code_of, is_own


def added(default: Any) -> Any:
    """A setting that released keys lack. At its default it is left out, so that stored runs are still found."""
    return dataclasses.field(default=default, metadata={"added": True})


def describe(value: Any, *, whole: bool = False) -> Any:
    """`value` as JSON data. A nested value that has a `key` stands by that key, unless it is asked for `whole`."""
    if isinstance(value, type | FunctionType):
        return {"type": value.__name__, "code": key_of(code_of(value))}
    if not whole and hasattr(value, "key") and not is_own(type(value)):
        return {"type": type(value).__name__, "key": value.key}
    if dataclasses.is_dataclass(value):
        settings = value.resolved() if hasattr(value, "resolved") else fields_of(value)
        for field in dataclasses.fields(value):
            if field.metadata.get("added") and settings[field.name] == field.default:
                del settings[field.name]
        return {"type": type(value).__name__} | describe(settings) | _own_part(value)
    if isinstance(value, dict):
        return {str(name): describe(item) for name, item in value.items()}
    if isinstance(value, list | tuple | range):
        return [describe(item) for item in value]
    if hasattr(value, "tolist"):  # a NumPy number, an array or a tensor
        return describe(value.tolist())
    if isinstance(value, float) and value.is_integer():
        return int(value)  # α = 1 and α = 1.0 are one setting
    if value is None or isinstance(value, str | int | float):
        return value
    if own := _own_part(value):
        return {"type": type(value).__name__} | own
    raise ValueError(f"A setting must be text, a number, a list or a dataclass, not {type(value).__name__}.")


def _own_part(value: Any) -> dict[str, str]:
    """A user's class counts by its code, and by whatever an instance holds beside its fields."""
    if not is_own(type(value)):
        return {}
    fields = fields_of(value) if dataclasses.is_dataclass(value) else {}
    cached = {name for name in vars(value) if isinstance(getattr(type(value), name, None), cached_property)}
    held = {name: item for name, item in vars(value).items() if name not in fields and name not in cached}
    return {"own code": key_of(code_of((type(value), held)))}


def fields_of(value: Any) -> dict[str, Any]:
    return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}


def text_key(text: str) -> str:
    return xxhash.xxh3_128_hexdigest(text.encode(errors="surrogatepass"))[:24]


def key_of(value: Any) -> str:
    return text_key(json.dumps(describe(value, whole=True), sort_keys=True))


def seed_of(*parts: Any) -> int:
    """A seed of its own for each combination of `parts`."""
    return int(key_of(parts)[:15], 16)


def file_key(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, xxhash.xxh3_128).hexdigest()  # type: ignore[arg-type]
