"""A notebook's parameters: checked by name, and read as meant, whether typed in a cell or on a command line."""

import ast
import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import yaml

from lib.system.hints import did_you_mean, require_known

INJECTED = "# Parameters\n"  # how papermill opens the cell that it adds
NUMBER = re.compile(r"[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|\.?inf)", re.IGNORECASE)
WORDS = {"none": None, "null": None, "true": True, "yes": True, "false": False, "no": False}
_EXAMPLES = {int: "3", float: "0.1", bool: "True", dict: "{'epochs': 3}"}
Kind = Any  # a type, a tuple of the texts to choose from, or a list of one of these, such as `[float]`


def read_value(text: str) -> Any:
    """Text as the value that it spells in Python or in YAML: `1e-3`, `010`, `0,1`, `[ls, kd_ls]`, `{epochs: 3}`."""
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError, TypeError):
        listed = "," in text and not text.lstrip().startswith(("[", "{"))
        try:
            return _typed(yaml.load(f"[{text}]" if listed else text, yaml.BaseLoader))  # strings, lists and dicts alone
        except yaml.YAMLError as error:
            raise ValueError(f"{text!r} is not a value such as 1e-3, [0, 1] or {{epochs: 3}}.") from error


def _typed(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _typed(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_typed(item) for item in value]
    if isinstance(value, str) and NUMBER.fullmatch(value):
        return int(value) if value.lstrip("+-").isdigit() else float(value.lower().replace(".inf", "inf"))
    if isinstance(value, str) and value != "none":  # which `augment` takes as text
        return WORDS.get(value.lower(), value)
    return value


def as_meant(name: str, value: Any, kind: Kind) -> Any:
    """`value` as that kind of thing. One value stands for a list of one."""
    if isinstance(kind, tuple):
        require_known([value], kind, f"`{name}` cannot hold")
        return value
    if kind is str:
        if not isinstance(value, str | Path | None):
            raise ValueError(
                f"`{name}` must be text, but it arrived as {value!r}, and its spelling is lost. Put it in quotes, "
                f"or pass it with `papermill -r {name} ...`"
            )
        return str(value or "")
    value = read_value(value) if isinstance(value, str) else value.tolist() if hasattr(value, "tolist") else value
    if isinstance(kind, list):
        items = value if isinstance(value, list | tuple | range) else [] if value is None else [value]
        return [as_meant(name, item, kind[0]) for item in items]
    if kind is dict and isinstance(value, dict):
        return _typed(value)
    number = isinstance(value, int | float) and isinstance(value, bool) == (kind is bool)
    if number and (kind is float or (kind is not dict and float(value).is_integer())):
        return kind(value)
    raise ValueError(f"`{name}` must be a value like {_EXAMPLES[kind]}, not {value!r}.")


def checked(parameters: Mapping[str, Any], kinds: Mapping[str, Kind], settings: Collection[str] = ()) -> dict[str, Any]:
    """`settings` are the names that belong in `overrides`."""
    for name in parameters.keys() - kinds.keys():
        advice = f" It is a recipe's setting: overrides = {{{name!r}: ...}}." if name in settings else ""
        raise ValueError(
            f"There is no parameter `{name}`.{advice or did_you_mean(name, kinds)} "
            f"To add one of your own, name its type in the set-up cell's call, as {name}=float."
        )
    return {name: as_meant(name, value, kinds[name]) for name, value in parameters.items()}
