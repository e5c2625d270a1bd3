"""The examples of docs/extending.md, as the page has them."""

import importlib
import re
import sys
from contextlib import contextmanager

import pytest

from lib.engine.recipe import Data
from lib.system.files import CHECKOUT
from lib.training.hallucinating import hallucinated

PAGE = (CHECKOUT / "docs" / "extending.md").read_text("utf-8")
_BLOCKS = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)
FILES = {found[1]: block for block in _BLOCKS if (found := re.match(r"# (\w+)\.py\n", block))}
SCRIPT = "\n".join(block for block in _BLOCKS if block not in FILES.values())


def write_files(folder, files=FILES):
    for name, text in files.items():
        (folder / f"{name}.py").write_text(text, "utf-8")


@contextmanager
def importable(folder, files=FILES):
    """A user's files, imported afresh. Afterwards neither this process nor a child can import them."""
    write_files(folder, files)
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder)
        patch.setattr(sys, "dont_write_bytecode", True)  # an edit within the same second would go unseen
        try:
            yield [importlib.import_module(name) for name in files]
        finally:
            for name in files:
                sys.modules.pop(name, None)
                (folder / f"{name}.py").unlink()


@contextmanager
def own_methods(recipe, folder):
    """The page's centre loss behind its hallucination network. Their files are spoilt once they are imported."""
    with importable(folder, {name: FILES[name] for name in ("centres", "shuffler")}) as (centres, shuffler):
        write_files(folder, dict.fromkeys(("centres", "shuffler"), "raise ValueError('This edit came too late.')"))

        class Checked(centres.CentreLoss):
            def helpers(self, network, recipe, workspace):
                assert not recipe.is_outdated(), "The keys differ in this process."
                return super().helpers(network, recipe, workspace)

        enlarger = recipe.change(objective=shuffler.ShuffleUpscale(4))
        data = Data(hallucinated(recipe.data.rows, enlarger), recipe.data.classes)
        yield recipe.change(data=data, objective=Checked(), hidden=8)
