"""A notebook's parameters, as papermill hands them over: checked by name, and read as they were meant."""

import ast
import difflib
import re
from collections.abc import Collection
from typing import Any

import yaml

COMMON = {"data", "preset", "seeds", "device", "out"}
INJECTED = "# Parameters\n"  # how papermill opens the cell that it adds
NUMBER = re.compile(r"[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf)", re.IGNORECASE)


def read_value(text: str) -> Any:
    """Text as the value that it spells in Python or in YAML: `1e-3`, `0,1`, `[ls, kd_ls]`, `{epochs: 3}`."""
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError, TypeError):
        try:
            return _with_numbers(yaml.safe_load(text))
        except yaml.YAMLError as error:
            raise ValueError(f"{text!r} is not a value such as 1e-3, [0, 1] or {{epochs: 3}}.") from error


def _with_numbers(value: Any) -> Any:
    """YAML leaves `1e-3` and `None` as text."""
    if isinstance(value, dict):
        return {name: _with_numbers(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_with_numbers(item) for item in value]
    if isinstance(value, str) and NUMBER.fullmatch(value):
        return int(value) if value.lstrip("+-").isdigit() else float(value)
    return None if value == "None" else value


def as_meant(name: str, value: Any, default: Any) -> Any:
    """`value` as the kind of thing that `default` is. One value stands for a list of one."""
    if isinstance(default, str):
        if not isinstance(value, str):
            raise ValueError(
                f"`{name}` must be text, but it arrived as {value!r}, and its spelling is lost. "
                f"Pass it with `papermill -r {name} ...`, or start a path with ./"
            )
        return value
    value = read_value(value) if isinstance(value, str) else value
    if isinstance(default, list):
        items = list(value) if isinstance(value, list | tuple) else [value]
        return [as_meant(name, item, default[0]) for item in items] if default else items
    if isinstance(default, dict) and isinstance(value, dict):
        return _with_numbers(value)
    if isinstance(default, bool) == isinstance(value, bool) and isinstance(value, int | float):
        if isinstance(default, float):
            return float(value)
        if isinstance(default, int) and float(value).is_integer():
            return type(default)(value)
    raise ValueError(f"`{name}` must be a value like {default!r}, not {value!r}.")


def one_of(name: str, values: list[str], choices: Collection[str]) -> list[str]:
    """`values`, if each is among `choices`."""
    if strangers := [value for value in values if value not in choices]:
        raise ValueError(f"`{name}` cannot hold {strangers[0]!r}. Choose from: {', '.join(choices)}.")
    return values


def _assignments(cell: str) -> dict[str, ast.expr]:
    try:
        statements = ast.parse(cell).body
    except SyntaxError:
        return {}
    assignments = (statement for statement in statements if isinstance(statement, ast.Assign))
    return {item.targets[0].id: item.value for item in assignments if isinstance(item.targets[0], ast.Name)}


def read_parameters(notebook: dict[str, Any]) -> dict[str, Any]:
    """The parameters of the notebook whose `globals()` are given. Those that papermill injected are mended in place.

    papermill only warns of an unknown name, so the cells are read back from IPython's `In`.
    """
    cells = notebook["In"]
    own = [at for at, cell in enumerate(cells) if not cell.startswith(INJECTED) and _assignments(cell).keys() >= COMMON]
    if not own:
        raise ValueError("Run the parameters cell first.")
    defaults = _assignments(cells[own[-1]])
    for cell in cells[own[-1] + 1 :]:
        for name in _assignments(cell) if cell.startswith(INJECTED) else ():
            if name not in defaults:
                guess = "".join(f" Did you mean `{close}`?" for close in difflib.get_close_matches(name, defaults, 1))
                raise ValueError(f"This notebook has no parameter `{name}`.{guess} It has: {', '.join(defaults)}.")
            notebook[name] = as_meant(name, notebook[name], ast.literal_eval(defaults[name]))
    return {name: notebook[name] for name in defaults}
