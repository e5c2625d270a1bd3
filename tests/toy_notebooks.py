import time
from contextlib import suppress

import nbformat
import psutil
from nbformat.v4 import new_code_cell, new_notebook


def write_notebook(path, parameters, *cells):
    first = new_code_cell(parameters, metadata={"tags": ["parameters"]})
    kernel = {"name": "python3", "display_name": "Python 3", "language": "python"}
    path.parent.mkdir(exist_ok=True)
    nbformat.write(new_notebook(cells=[first, *map(new_code_cell, cells)], metadata={"kernelspec": kernel}), path)
    return str(path)


def wait_until_ended(process):
    """A container may have nobody who collects an orphan, which then stays a zombie."""
    with suppress(psutil.NoSuchProcess):
        for _ in range(1200):
            if process.status() == psutil.STATUS_ZOMBIE:
                return
            time.sleep(0.1)
        process.kill()
        raise AssertionError(f"{process} stayed behind.")
