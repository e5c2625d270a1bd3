"""From names, flags and YAML files to jobs: a notebook, its parameters and its folder. Nothing runs here."""

import ast
import itertools
import json
import re
import zlib
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from lib.system.files import SHIPPED_NOTEBOOKS, notebook_file, project_folder
from lib.system.hints import did_you_mean, require_known

FIRST, LAST = "start", "results"  # the notebook that is only to be read, and the one that reads what the others wrote
RESERVED = ("runs", "failed", "earlier")  # folders of `out` with a meaning of their own
_INPUT = re.compile(r"\$\{(\w+)\}")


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
    parameters: dict[str, Any] = field(default_factory=dict)
    grid: dict[str, list[Any]] = field(default_factory=dict)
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
    raise FileNotFoundError(f"There is no notebook or YAML file {name!r}.{did_you_mean(name, map(short_name, files))}")


def declared(notebook: Path) -> list[str]:
    """The names that a notebook's `parameters` cell assigns."""
    try:
        cells = json.loads(notebook.read_bytes())["cells"]
        tagged = ["".join(cell["source"]) for cell in cells if "parameters" in cell["metadata"].get("tags", ())]
        nodes = ast.walk(ast.parse(tagged[0] if tagged else ""))
    except (ValueError, KeyError, TypeError, SyntaxError) as error:
        raise ValueError(f"{notebook} is not a notebook with plain Python in its parameters cell: {error}") from error
    return [node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)]


class _Quoted(str):
    """Text that a YAML file gave in quotes."""


class _AsWritten(yaml.SafeLoader):
    """Every value stays text, so `2012_01` is no number, and a key cannot silently replace an earlier one."""

    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        if isinstance(node, yaml.ScalarNode):
            return _Quoted(node.value) if node.style else node.value
        return super().construct_object(node, deep)

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node = super().compose_mapping_node(anchor)
        for at, (key, _) in enumerate(node.value):
            if any(key.value == earlier.value for earlier, _ in node.value[:at]):
                raise yaml.YAMLError(f"line {key.start_mark.line + 1} repeats the key {key.value!r}.")
        return node


def _text(value: Any, inputs: dict[str, str], inner: bool = False) -> str:
    """A value of a YAML file on one line, with its inputs filled in."""
    if isinstance(value, dict):
        pairs = (f"{_text(key, {}, True)}: {_text(item, inputs, True)}" for key, item in value.items())
        return f"{{{', '.join(pairs)}}}"
    if isinstance(value, list):
        return f"[{', '.join(_text(item, inputs, True) for item in value)}]"
    text = _INPUT.sub(lambda match: inputs.get(match[1], match[0]), value)
    quoted = inner and (isinstance(value, _Quoted) or re.search(r"[][{},:?\n]", value))
    return json.dumps(text, ensure_ascii=False) if quoted else text


def _mapping(value: Any, what: str, keys: Collection[str] = ()) -> dict[str, Any]:
    if value in (None, "", "null", "~"):
        return {}
    if not isinstance(value, dict):
        raise ValueError(f"{what} must be a mapping of names to values.")
    require_known(value, keys or value, f"{what} has no key")
    return value


def _sequence(value: Any, what: str) -> list[Any]:
    if not isinstance(value, list) or not value:
        raise ValueError(f"{what} must be a list of one item or more.")
    return value


def read_entries(path: Path) -> list[Entry]:
    try:
        whole = _mapping(yaml.load(path.read_bytes(), _AsWritten), str(path), ("inputs", "parameters", "runs"))
    except yaml.YAMLError as error:
        raise ValueError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from error
    inputs, shared = (_mapping(whole.get(key), f"{path}: `{key}`") for key in ("inputs", "parameters"))
    entries = []
    for number, item in enumerate(_sequence(whole.get("runs"), f"{path}: `runs`"), 1):
        where = f"{path}: run {number}"
        run = _mapping(item, where, ("name", "notebook", "parameters", "grid"))
        if "notebook" not in run:
            raise ValueError(f"{where} names no `notebook`.")
        notebook = find(_text(run["notebook"], {}), path.parent)
        own, axes = (_mapping(run.get(key), f"{where}: `{key}`") for key in ("parameters", "grid"))
        names = declared(notebook)
        require_known([*own, *axes], names, f"{where}: {short_name(notebook)} has no parameter")
        parameters = {name: value for name, value in shared.items() if name in names} | own
        grid = {name: _sequence(values, f"{where}: the grid of `{name}`") for name, values in axes.items()}
        entries.append(Entry(notebook, _text(run.get("name", ""), {}), parameters, grid, inputs))
    require_known(shared, _all_declared(entries), f"{path}: no notebook has the parameter")
    return entries


def _all_declared(entries: Iterable[Entry]) -> list[str]:
    return [name for entry in entries for name in declared(entry.notebook)]


def safe_name(text: str) -> str:
    """A folder name that every system takes. A checksum keeps apart texts that would lose their difference."""
    name = re.sub(r"[^\w.=+-]+", "_", text)[:60].strip("._")
    return name if name == text else f"{name}-{zlib.crc32(text.encode(errors='replace')):08x}"


def _jobs(entry: Entry, given: dict[str, str], grid: dict[str, list[str]]) -> Iterator[tuple[Job, list[str]]]:
    """Each grid point's job, and the inputs that it lacks. The command line wins over the file, and is not filled."""
    if entry.name.casefold() in RESERVED:
        raise ValueError(f"A run cannot be named {entry.name!r}: the results folder uses that name itself.")
    names = declared(entry.notebook)
    fixed = {name: value for name, value in given.items() if name in names and name not in entry.inputs}
    axes = {name: values for name, values in (entry.grid | grid).items() if name in names and name not in fixed}
    for choice in itertools.product(*axes.values()):
        point = dict(zip(axes, choice, strict=True))
        if "out" in (values := entry.parameters | fixed | point):
            raise ValueError("A batch has one results folder. Give it with --out, not in a grid or a YAML file.")
        written = {name: value for name, value in values.items() if name not in fixed and name not in grid}
        parts = [entry.name, *(f"{name}={_text(value, {})}" for name, value in point.items())]
        filled = {name: _text(value, given) for name, value in written.items()}
        job = Job(entry.notebook, values | filled, Path(*map(safe_name, filter(None, parts))))
        needed = dict.fromkeys(_INPUT.findall(_text(written, {})))
        require_known(needed, entry.inputs, f"{job}: `inputs` does not list")
        yield job, [f"-p {name} <{entry.inputs[name]}>" for name in needed if name not in given]


def plan(targets: list[str], given: dict[str, str], grid: dict[str, list[str]]) -> tuple[list[Job], list[str]]:
    """The jobs in order, and a line for each that is left out because one of its inputs was not given."""
    numbered = [short_name(path) for path in _listed(SHIPPED_NOTEBOOKS) if path.match("[0-9]*.ipynb")]
    entries = []
    for path in map(find, targets or [name for name in numbered if name != FIRST]):
        entries += [Entry(path)] if path.suffix == ".ipynb" else read_entries(path)
    names, complaint = _all_declared(entries), "No notebook of this command has the parameter"
    require_known(grid, names, complaint)
    require_known(given, names + [name for entry in entries for name in entry.inputs], complaint)
    if both := given.keys() & grid.keys():
        raise ValueError(f"`{min(both)}` has both a value and a grid. Give one of them.")

    jobs: dict[str, Job] = {}
    left_out = []
    for job, lacking in (pair for entry in entries for pair in _jobs(entry, given, grid)):
        if lacking:
            left_out.append(f"{job} needs {' and '.join(lacking)}")
        elif jobs.setdefault(str(job).casefold(), job) != job:
            raise ValueError(f"Two runs would write to {job}. Give each its own `name`.")
    if not any(job.name != LAST for job in jobs.values()) and left_out:
        raise ValueError("Nothing can run without its inputs:\n  " + "\n  ".join(left_out))
    return sorted(jobs.values(), key=lambda job: job.name == LAST), left_out
