"""A user's own code: what tells one version of it from another, and how it travels to other processes."""

import ast
import builtins
import dis
import linecache
import logging
import os
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from importlib.machinery import PathFinder
from importlib.util import resolve_name
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle
import xxhash

OWN = "<own>"  # the file of a module that was run from its text
_NOT_OWN = (Path(__file__).parents[1], Path(sysconfig.get_path("stdlib")))


def _is_own_file(file: str) -> bool:
    path = Path(file)
    return {"site-packages", "dist-packages"}.isdisjoint(path.parts) and not any(map(path.is_relative_to, _NOT_OWN))


def is_own(item: Any) -> bool:
    """Whether a module, class or function is neither the kit's nor an installed library's."""
    name = item.__name__ if isinstance(item, ModuleType) else getattr(item, "__module__", None) or "builtins"
    if name == "__main__" or name not in sys.modules:
        return True
    file = vars(sys.modules[name]).get("__file__")
    return file == OWN or (isinstance(file, str) and Path(file).is_absolute() and _is_own_file(file))


@contextmanager
def own_code_by_value() -> Iterator[None]:
    """cloudpickle then carries the user's modules whole, so that a worker runs the very code that was keyed."""
    modules = {name: item for name, item in list(sys.modules.items()) if type(item) is ModuleType and is_own(item)}
    modules = {name: module for name, module in modules.items() if name == module.__name__ != "__main__"}
    added = modules.keys() - cloudpickle.list_registry_pickle_by_value()
    for name in added:
        cloudpickle.register_pickle_by_value(modules[name])
    try:
        yield
    finally:
        for name in added:
            cloudpickle.unregister_pickle_by_value(modules[name])


def code_of(item: Any, seen: dict[int, Any] | None = None) -> Any:
    """All that a user's class or function would run or read, as JSON data.

    It is taken from the live objects, since their file may have been edited after it was imported.
    """
    seen = {} if seen is None else seen
    if item is None or isinstance(item, str | bytes | int | float | Path):
        return repr(item)
    if isinstance(item, type | FunctionType | ModuleType) and not is_own(item):
        return getattr(item, "__qualname__", item.__name__)
    if isinstance(item, tuple | list):
        return [code_of(part, seen) for part in item]
    if isinstance(item, set | frozenset):
        return sorted(map(repr, item))
    if id(item) in seen:
        return type(item).__name__
    seen[id(item)] = item  # kept alive, or its id could be used again
    return code_of(_parts(item), seen)


def _parts(item: Any) -> Any:
    if isinstance(item, dict):
        return list(item.items())
    if isinstance(item, CodeType):
        return item.co_code, item.co_names, item.co_consts
    if isinstance(item, FunctionType):
        closure = [cell.cell_contents for cell in item.__closure__ or ()]
        return item.__code__, item.__defaults__, item.__kwdefaults__, closure, list(_reached(item.__code__, item))
    if isinstance(item, type | ModuleType):
        members = [pair for pair in sorted(vars(item).items()) if _is_written(*pair)]
        return getattr(item, "__bases__", ()), members
    if isinstance(item, logging.Logger):  # through its manager it holds every library's logger
        return item.name
    if not is_own(type(item)) and isinstance(getattr(item, "key", None), str):  # a recipe
        return item.key
    if hasattr(item, "iloc") or hasattr(item, "tolist"):
        return item.to_dict() if hasattr(item, "iloc") else item.tolist()
    wrapped = [getattr(item, name, None) for name in ("__func__", "fget", "func", "args", "keywords", "__name__")]
    # A pattern, a slice or a dtype has no members, and tells its value only as text.
    return type(item), wrapped, vars(item) if hasattr(item, "__dict__") else repr(item).partition(" at 0x")[0]


def _is_written(name: str, member: Any) -> bool:
    """Python and dataclasses add members of their own."""
    if name in ("__init__", "__post_init__", "__call__"):
        # Told by its name, since pickling for a worker changes its file.
        return isinstance(member, FunctionType) and not member.__code__.co_qualname.startswith("__create_fn__")
    return not name.startswith(("__", "_abc"))


def _reached(code: CodeType, function: FunctionType) -> Iterator[Any]:
    for step in dis.get_instructions(code):
        if step.opname == "LOAD_GLOBAL" and step.argval in function.__globals__:
            yield function.__globals__[step.argval]
        elif step.opname == "IMPORT_NAME" and function.__globals__.get("__file__") == OWN:
            yield function.__module__  # named after all the texts that it can import
        elif step.opname == "IMPORT_NAME" and _own_module(step.argval.partition(".")[0], sys.path):
            yield import_module(step.argval)
        elif isinstance(step.argval, CodeType):
            yield from _reached(step.argval, function)


def _own_module(name: str, folders: list[str]) -> Path | None:
    """The file or folder that `import name` would find, if it is the user's."""
    spec = PathFinder.find_spec(name, folders) if name and name not in sys.builtin_module_names else None
    places = [spec.origin] if spec and spec.origin else list(spec.submodule_search_locations or ()) if spec else []
    if not places or not _is_own_file(os.path.abspath(places[0])):
        return None
    return Path(places[0]).parent if places[0].endswith("__init__.py") else Path(places[0])


def file_and_name(text: str) -> tuple[str, str]:
    """FILE.py:NAME as its two parts."""
    file, mark, name = text.rpartition(".py:")
    return (f"{file}.py", name) if mark else (text, "")


def read_own_file(path: str | Path) -> tuple[str, dict[str, str]]:
    """A file's text, and by name the texts of the user's modules that it imports, directly or not."""
    path = Path(path).expanduser()
    modules: dict[str, str] = {}
    PathFinder.invalidate_caches()

    def gather(source: str) -> str:
        for node in ast.walk(ast.parse(source, str(path))):
            names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
            names += [node.module] if isinstance(node, ast.ImportFrom) and node.module and not node.level else []
            for top in {name.partition(".")[0] for name in names} - {name.partition(".")[0] for name in modules}:
                if place := _own_module(top, [str(path.absolute().parent), *sys.path]):
                    for file in sorted(place.rglob("*.py")) if place.is_dir() else [place]:
                        name = ".".join(file.relative_to(place.parent).with_suffix("").parts)
                        modules[name] = file.read_text("utf-8-sig")
                        gather(modules[name])
        return source

    return gather(path.read_bytes().decode("utf-8-sig")), modules


def run_own_file(source: str, modules: dict[str, str]) -> dict[str, Any]:
    """The names that `source` defines. It imports the texts in `modules`, whatever the process has imported before."""
    prefix = f"own_{xxhash.xxh3_64_hexdigest(repr((source, modules)).encode())}"
    tops = {name.partition(".")[0] for name in modules}

    def load(name: str, text: str | None = None) -> ModuleType:
        if text is not None or f"{prefix}.{name}" not in sys.modules:
            module = sys.modules[f"{prefix}.{name}"] = ModuleType(f"{prefix}.{name}")
            package = name.rpartition(".")[0] if name in modules else name
            vars(module).update(__builtins__=vars(builtins) | {"__import__": importing}, __file__=OWN, _package=package)
            text = modules.get(name, modules.get(f"{name}.__init__", "")) if text is None else text
            label = f"<{prefix} {name}>"
            linecache.cache[label] = (len(text), None, text.splitlines(True), label)
            exec(compile(text, label, "exec"), vars(module))
            if "." in name:
                setattr(load(name.rpartition(".")[0]), name.rpartition(".")[2], module)
        return sys.modules[f"{prefix}.{name}"]

    def importing(name: str, scope: Any = None, local: Any = None, members: Any = (), level: int = 0) -> ModuleType:
        name = resolve_name("." * level + name, scope["_package"]) if level else name
        if name.partition(".")[0] not in tops:
            return __import__(name, scope, local, members)
        for inner in (f"{name}.{member}" for member in members or ()):
            if any(f"{other}.".startswith(f"{inner}.") for other in modules):
                load(inner)
        return [load(name.partition(".")[0]), load(name)][bool(members)]

    return vars(load("file", source))
