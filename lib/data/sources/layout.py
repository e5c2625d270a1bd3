"""What the readers share: the names of a split's sides, finding a public set's root, and saying what is wrong."""

import os
import re
import textwrap
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pandas import DataFrame

Box = tuple[int, int, int, int]
LAYOUTS = """A source is one of:
  a folder per class     FOLDER/<class>/*.jpg, or nested: FOLDER/<make>/<model>/*.jpg
  the same, split        FOLDER/{train,val,test}/<class>/*.jpg
  a CSV file             with the columns path and class, and optionally domain, track, camera, box, split
  a public data set      CompCars, BoxCars or Stanford Cars as unpacked, or hf:owner/name
  the built-in set       rendered"""
SIDES = {"train": "train", "training": "train", "trainval": "train", "val": "val", "valid": "val", "validation": "val"}
SIDES |= {"test": "test", "testing": "test"}
_LOOSE_SIDES = SIDES | {"dev": "val", "eval": "val", "evaluation": "val", "holdout": "test"}


def side_named(name: str, loosely: bool = False) -> str:
    """The side that "Train_Data" or "testset" names, or "". Loosely, one word is enough, as in "carsTest2017"."""
    filler = "(data|set|split|images?|imgs?|photos|pics)*$"
    side = SIDES.get(re.sub(filler, "", re.sub(r"[\W_]", "", name.lower())), "")
    if side or not loosely:
        return side
    words = (re.sub(filler, "", word.lower()) for word in re.findall("[A-Z]?[a-z]+|[A-Z]+", name))
    sides = {_LOOSE_SIDES[word] for word in words if word in _LOOSE_SIDES}
    return sides.pop() if len(sides) == 1 else ""


@dataclass(frozen=True)
class Layout:
    """How a data set lies on disk once its archive is unpacked."""

    name: str
    tree: str
    markers: tuple[str, ...]  # Patterns below the root that no ordinary folder of photos matches.
    wrappers: tuple[str, ...] = ()  # Folders that unpacking puts around the root.
    insides: tuple[str, ...] = ()  # Folders below the root that people name in its place.

    def find_root(self, folder: Path) -> Path | None:
        """The root at, just inside or just above `folder`, if any marker is there."""
        inner = [folder / wrapper for wrapper in self.wrappers]
        outer = [folder.parents[inside.count("/")] for inside in self.insides if folder.match(inside)]
        for root in (folder, *inner, *outer):
            if any(next(root.glob(marker), None) for marker in self.markers):
                return root
        return None

    def error(self, root: Path, problem: str) -> ValueError:
        tree = textwrap.indent(self.tree, "  ")
        return ValueError(f"{root} looks like {self.name}, but {problem}. The layout wanted is:\n{tree}")

    def require(self, root: Path, *names: str) -> None:
        if missing := [name for name in names if not (root / name).exists()]:
            raise self.error(root, f"it lacks {' and '.join(missing)}")

    @contextmanager
    def parsing(self, root: Path) -> Iterator[None]:
        """Turn the failures of a damaged or foreign annotation file into a message."""
        try:
            yield
        except (LookupError, OSError, TypeError, ValueError) as cause:
            raise self.error(root, f"its annotations cannot be read ({type(cause).__name__}: {cause})") from cause

    def table(self, root: Path, rows: list[dict[str, Any]]) -> DataFrame:
        """The rows as a table. Single missing photos are left for the catalog to report."""
        if not any(os.path.exists(row["path"]) for row in rows):
            raise self.error(root, "its photos are missing")
        return DataFrame(rows)


def check_level(name: str, level: str | None, *levels: str) -> None:
    if level is not None and level not in levels:
        choices = f", or choose from: {', '.join(levels)}" if levels else ""
        raise ValueError(f"There is no level {level!r} in {name}. Leave the level out{choices}.")


def read_mat(path: Path, variable: str) -> Any:
    """One variable of a MATLAB file, with SciPy's nesting of arrays left as it is."""
    from scipy.io.matlab import MatReadError, loadmat

    try:
        return loadmat(str(path), variable_names=[variable])[variable]
    except (MatReadError, LookupError, OSError, ValueError) as cause:
        raise ValueError(f"{path} is not a MATLAB file that holds {variable!r}; fetch it again") from cause


def cell_texts(cells: Any) -> list[str]:
    """The strings of a MATLAB cell array, without stray spaces. An empty cell gives ""."""
    return [" ".join("".join(map(str, cell.ravel())).split()) for cell in cells.ravel()]


def one_based_box(corners: Iterable[Any]) -> Box | None:
    """Pixel edges from MATLAB's inclusive x1, y1, x2, y2; None for a box with no area or a negative corner."""
    x1, y1, x2, y2 = map(int, corners)
    return (max(x1 - 1, 0), max(y1 - 1, 0), x2, y2) if 0 <= x1 < x2 and 0 <= y1 < y2 else None


def visible(folder: str | Path) -> list[os.DirEntry[str]]:
    """A folder's entries by name, without hidden ones such as the "._" twins that macOS leaves."""
    with os.scandir(folder) as entries:
        return sorted((entry for entry in entries if not entry.name.startswith(".")), key=lambda entry: entry.name)


def jpegs(folder: str | Path) -> list[os.DirEntry[str]]:
    return [entry for entry in visible(folder) if entry.name.lower().endswith(".jpg")]


def subfolders(folder: str | Path) -> list[os.DirEntry[str]]:
    return [entry for entry in visible(folder) if entry.is_dir()]
