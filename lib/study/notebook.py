"""The running notebook, whose cells people edit, skip, interrupt and run out of order."""

import ast
from collections.abc import Collection, Mapping
from copy import deepcopy
from itertools import takewhile
from types import FunctionType
from typing import Any, NoReturn

from lib.study.parameters import INJECTED, Kind, checked

_SET_UP = "_carstudy_set_up"  # in the notebook's globals: the last signature, and where in `In` it began


def _names(cell: str) -> tuple[set[str], set[str]]:
    """The names that a cell assigns at its top level, and all that it reads."""
    try:
        nodes: list[ast.AST] = [tree := ast.parse(cell)]
    except SyntaxError:
        return set(), set()
    assigned = set()
    for node in nodes:
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            assigned.add(node.id)
        elif not isinstance(node, ast.FunctionDef | ast.ClassDef | ast.Lambda | ast.comprehension):
            nodes += ast.iter_child_nodes(node)
    return assigned, {node.id for node in ast.walk(tree) if isinstance(node, ast.Name) and type(node.ctx) is ast.Load}


class Outdated:
    """Stands in for a variable that earlier parameters or data made, and refuses every use. `.value` still holds it."""

    def __init__(self, name: str, value: Any, cell: str) -> None:
        line = next(line for line in cell.splitlines() if line.strip())
        self.value = value
        self._message = (
            f"`{name}` was made from other parameters or data than this study's. Run the cell that starts "
            f"`{line[:70]}` again, and those after it."
        )

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise ValueError(self._message)

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(name) if name.startswith("_") else ValueError(self._message)

    def __repr__(self) -> str:
        return self._message

    __getitem__ = __setitem__ = __iter__ = __len__ = __call__ = _refuse
    __format__ = __array__ = __float__ = __fspath__ = _refuse


class Notebook:
    """Reads the parameters cell back from IPython's `In`, since nothing else would refuse a misspelt name."""

    def __init__(self, variables: dict[str, Any], kinds: Mapping[str, Kind], settings: Collection[str] = ()) -> None:
        self.variables, cells = variables, variables["In"]
        own = [at for at, cell in enumerate(cells) if len(_names(cell)[0] & {"data", "preset", "seeds", "out"}) > 2]
        own = [at for at in own if not cells[at].startswith(INJECTED)]
        if not own:
            raise ValueError("Run the parameters cell first.")
        assigned, read = _names(cells[own[-1]])
        # A name that the cell itself goes on to use, such as a folder that two paths share, is no slip.
        names = {name for name in assigned if name in kinds or not (name in read or name.startswith("_"))}
        names = names.union(*(_names(cell)[0] for cell in cells[own[-1] :] if cell.startswith(INJECTED)))
        if absent := sorted(names - variables.keys()):
            raise ValueError(f"The parameters cell stopped before it set `{absent[0]}`. Mend it and run it again.")
        self.kinds = kinds
        self.parameters = checked({name: variables[name] for name in sorted(names)}, kinds, settings)
        variables.update(deepcopy(self.parameters))

    def require_unchanged(self) -> None:
        now = checked({name: self.variables.get(name) for name in self.parameters}, self.kinds)
        if changed := [name for name in now if now[name] != self.parameters[name]]:
            raise ValueError(
                f"`{changed[0]}` has changed. Run the set-up cell, which makes `study`, and those after it."
            )

    def retire_all_but(self, signature: str) -> None:
        """If this set-up differs from the last, all that cells have computed from that one becomes `Outdated`."""
        cells = self.variables["In"]
        earlier, since = self.variables.setdefault(_SET_UP, (signature, len(cells) - 1))
        if earlier == signature:
            return
        # What the running cell assigned before it asked for the study is new already.
        before = takewhile(lambda line: "of_notebook" not in line, map(ast.unparse, ast.parse(cells[-1]).body))
        new = _names("\n".join(before))[0] | self.parameters.keys()
        made: dict[str, str] = dict.fromkeys(_names(cells[since])[0], cells[since])
        for cell in cells[since + 1 : -1]:
            assigned, read = _names(cell)
            if read & made.keys():  # a function that the cell defines reads them too, when it is called
                made |= dict.fromkeys(assigned | {name for name in self.variables if f"def {name}(" in cell}, cell)
        for name, cell in made.items():
            value = self.variables.get(name)
            if not (value is None or name in new or isinstance(value, FunctionType | type | Outdated)):
                self.variables[name] = Outdated(name, value, cell)
        self.variables[_SET_UP] = signature, len(cells) - 1


def notebook_parameters(variables: dict[str, Any], **kinds: Kind) -> dict[str, Any]:
    """For a notebook that needs no study: check its parameters, and mend them in place."""
    return Notebook(variables, kinds).parameters
