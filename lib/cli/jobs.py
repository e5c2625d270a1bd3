"""From names, flags and YAML files to jobs: a notebook, its parameters and its folder. Nothing runs here."""

import ast
import difflib
import itertools
import json
import re
import zlib
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeAlias

import yaml

from lib.system.files import SHIPPED_NOTEBOOKS, notebook_file, project_folder

LAST = "results"  # the notebook that reads what the others wrote
RESERVED = ("runs", "failed", "earlier")  # folders of `out` with a meaning of their own
_INPUT = re.compile(r"\$\{(\w+)\}")
# A value is text, or a list or mapping of a YAML file that becomes text once its inputs are filled in.
Value: TypeAlias = str | yaml.Node


@dataclass(frozen=True)
class Job:
    notebook: Path
    parameters: dict[str, str]
    folder: Path  # the job's own `out`, relative to the batch's

    @property
    def name(self) -> str:
        return short_name(self.notebook)

    def __str__(self) -> str:
        return (self.folder / self.name).as_posix()


@dataclass(frozen=True)
class Entry:
    notebook: Path
    name: str = ""
    parameters: dict[str, Value] = field(default_factory=dict)
    grid: dict[str, list[Value]] = field(default_factory=dict)
    inputs: dict[str, str] = field(default_factory=dict)  # name -> what the user should give


def short_name(path: Path) -> str:
    return re.sub(r"^\d+_(?=.)", "", path.stem)


def _listed(folder: Path) -> list[Path]:
    return sorted(path for path in folder.glob("*") if re.fullmatch(r"\w+\.(ipynb|yaml)", path.name))


def find(name: str, beside: Path = Path()) -> Path:
    """A notebook or YAML file, by its path or by its name in the notebooks folder."""
    path = beside / Path(name).expanduser()
    if path.suffix in (".ipynb", ".yaml", ".yml") and path.is_file():
        return path
    files = [*_listed(project_folder() / "notebooks"), *_listed(SHIPPED_NOTEBOOKS)]
    for file in files:
        if name in (short_name(file), file.stem, file.name, short_name(file) + file.suffix):
            return notebook_file(file.name)
    raise FileNotFoundError(f"There is no notebook or YAML file {name!r}.{_hint(name, map(short_name, files))}")


def declared(notebook: Path) -> list[str]:
    """The names that a notebook's `parameters` cell assigns."""
    try:
        cells = json.loads(notebook.read_bytes())["cells"]
        tagged = ["".join(cell["source"]) for cell in cells if "parameters" in cell["metadata"].get("tags", ())]
        nodes = ast.walk(ast.parse(tagged[0] if tagged else ""))
    except (ValueError, KeyError, TypeError, SyntaxError) as error:
        raise ValueError(f"{notebook} is not a notebook with plain Python in its parameters cell: {error}") from error
    return [node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)]


def _hint(name: str, choices: Iterable[str]) -> str:
    choices = list(dict.fromkeys(choices))
    close = difflib.get_close_matches(name, choices, 1)
    return f" Did you mean {close[0]!r}?" if close else f" Choose from: {', '.join(choices)}." if choices else ""


def _require_known(names: Iterable[str], choices: Collection[str], complaint: str) -> None:
    for name in names:
        if name not in choices:
            raise ValueError(f"{complaint} {name!r}.{_hint(name, choices)}")


def _mapping(node: yaml.Node | None, what: str, keys: Collection[str] = ()) -> dict[str, Any]:
    if node is None or node.tag.endswith(":null"):
        return {}
    if not isinstance(node, yaml.MappingNode):
        raise ValueError(f"{what} must be a mapping of names to values.")
    yaml.SafeLoader("").flatten_mapping(node)  # merge keys
    mapping = {str(key.value): value for key, value in node.value}
    _require_known(mapping, keys or mapping, f"{what} has no key")
    return mapping


def _sequence(node: yaml.Node | None, what: str) -> list[Any]:
    if not isinstance(node, yaml.SequenceNode) or not node.value:
        raise ValueError(f"{what} must be a list of one item or more.")
    return node.value


def read_entries(path: Path) -> list[Entry]:
    """The file is composed and not loaded, so that values reach a notebook as written: `2012_01` is no number."""
    try:
        root = yaml.compose(path.read_bytes(), yaml.SafeLoader)
    except yaml.YAMLError as error:
        raise ValueError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from error
    whole = _mapping(root, str(path), ("inputs", "parameters", "runs"))
    inputs = {name: _text(node, {}) for name, node in _mapping(whole.get("inputs"), f"{path}: `inputs`").items()}
    shared = _mapping(whole.get("parameters"), f"{path}: `parameters`")
    entries = []
    for number, node in enumerate(_sequence(whole.get("runs"), f"{path}: `runs`"), 1):
        where = f"{path}: run {number}"
        run = _mapping(node, where, ("name", "notebook", "parameters", "grid"))
        if "notebook" not in run:
            raise ValueError(f"{where} names no `notebook`.")
        notebook = find(_text(run["notebook"], {}), path.parent)
        own, axes = (_mapping(run.get(key), f"{where}: `{key}`") for key in ("parameters", "grid"))
        names = declared(notebook)
        _require_known([*own, *axes], names, f"{where}: {short_name(notebook)} has no parameter")
        parameters = {name: value for name, value in shared.items() if name in names} | own
        grid = {name: _sequence(values, f"{where}: the grid of `{name}`") for name, values in axes.items()}
        entries.append(Entry(notebook, _text(run.get("name", ""), {}), parameters, grid, inputs))
    _require_known(shared, _all_declared(entries), f"{path}: no notebook has the parameter")
    return entries


def _all_declared(entries: Iterable[Entry]) -> list[str]:
    return [name for entry in entries for name in declared(entry.notebook)]


def _text(value: Value, inputs: dict[str, str]) -> str:
    def filled(node: yaml.Node) -> yaml.Node:
        if isinstance(node, yaml.MappingNode):
            return yaml.MappingNode(node.tag, [(key, filled(item)) for key, item in node.value], flow_style=True)
        if isinstance(node, yaml.SequenceNode):
            return yaml.SequenceNode(node.tag, list(map(filled, node.value)), flow_style=True)
        text = _INPUT.sub(lambda match: inputs.get(match[1], match[0]), node.value)
        return node if text == node.value else yaml.ScalarNode(node.tag, text)

    if isinstance(value, str):
        return value
    if isinstance(value, yaml.ScalarNode):
        return filled(value).value
    return yaml.serialize(filled(value), width=2**30, allow_unicode=True).strip()


def safe_name(text: str) -> str:
    """A folder name that every system takes. A checksum keeps apart texts that would lose their difference."""
    name = re.sub(r"[^\w.=+-]+", "_", text)[:60].strip("._")
    return name if name == text else f"{name}-{zlib.crc32(text.encode(errors='replace')):08x}"


def _points(entry: Entry, given: dict[str, str], grid: dict[str, list[str]]) -> Iterator[tuple[Path, dict[str, Value]]]:
    """Each grid point's folder and parameters. The command line wins over the file."""
    names = declared(entry.notebook)
    fixed = {name: value for name, value in given.items() if name in names and name not in entry.inputs}
    axes: dict[str, Any] = {name: values for name, values in entry.grid.items() if name not in fixed}
    axes |= {name: values for name, values in grid.items() if name in names}
    for values in itertools.product(*axes.values()):
        point = dict(zip(axes, values, strict=True))
        parts = [entry.name, *(f"{name}={_text(value, {})}" for name, value in point.items())]
        yield Path(*map(safe_name, filter(None, parts))), entry.parameters | fixed | point


def plan(targets: list[str], given: dict[str, str], grid: dict[str, list[str]]) -> tuple[list[Job], list[str]]:
    """The jobs in order, and a line for each that is left out because one of its inputs was not given."""
    shipped = [short_name(path) for path in _listed(SHIPPED_NOTEBOOKS) if path.match("[0-9]*.ipynb")]
    entries = []
    for path in map(find, targets or shipped):
        entries += [Entry(path)] if path.suffix == ".ipynb" else read_entries(path)
    names = _all_declared(entries)
    _require_known(grid, names, "No notebook of this command has the parameter")
    names += [name for entry in entries for name in entry.inputs]
    _require_known(given, names, "No notebook of this command has the parameter")
    if both := given.keys() & grid.keys():
        raise ValueError(f"`{min(both)}` has both a value and a grid. Give one of them.")

    jobs: dict[str, Job] = {}
    left_out = []
    for entry in entries:
        if entry.name.casefold() in RESERVED:
            raise ValueError(f"A run cannot be named {entry.name!r}: the results folder uses that name itself.")
        for folder, values in _points(entry, given, grid):
            if "out" in values:
                raise ValueError("A batch has one results folder. Give it with --out, not in a grid or a YAML file.")
            job = Job(entry.notebook, {name: _text(value, given) for name, value in values.items()}, folder)
            written = " ".join(_text(value, {}) for value in values.values() if not isinstance(value, str))
            needed = dict.fromkeys(_INPUT.findall(written))
            _require_known(needed, entry.inputs, f"{job}: `inputs` does not list")
            if wanted := [f"-p {name} <{entry.inputs[name]}>" for name in needed if name not in given]:
                left_out.append(f"{job} needs {' and '.join(wanted)}")
            elif jobs.setdefault(str(job).casefold(), job) != job:
                raise ValueError(f"Two runs would write to {job}. Give each its own `name`.")
    if not any(job.name != LAST for job in jobs.values()) and left_out:
        raise ValueError("Nothing can run without its inputs:\n  " + "\n  ".join(left_out))
    return sorted(jobs.values(), key=lambda job: job.name == LAST), left_out
