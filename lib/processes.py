"""Starting a child process that runs this very copy of the package."""

import sys

from lib.files import PACKAGE


def python_calling(module: str, *arguments: str | int) -> list[str]:
    """The command that calls `module.main(*arguments)` in this interpreter, whatever `lib` the current folder holds."""
    load = f"import sys; sys.path.insert(0, {str(PACKAGE.parent)!r}); import lib; del sys.path[0]"
    return [sys.executable, "-P", "-c", f"{load}; from {module} import main; main(*{list(arguments)!r})"]
