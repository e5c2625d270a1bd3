"""A user's own code: what tells one version of it from another, and how it travels to other processes."""

import sys
import sysconfig
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

import cloudpickle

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
    return isinstance(file, str) and Path(file).is_absolute() and _is_own_file(file)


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
