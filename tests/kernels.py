"""The shipped notebooks in a real kernel, a cell at a time. Tests share the kernel, whose start is the slow part."""

import nbformat
from jupyter_client.manager import start_new_kernel

from lib.cli.jobs import find
from lib.study.parameters import INJECTED
from lib.system.files import CHECKOUT


class CellError(Exception):
    pass


class Kernel:
    def __init__(self):
        self.manager, self.client = start_new_kernel(600, "python3", cwd=CHECKOUT)
        self.run("import lib")  # from the checkout, before any change of folder

    def close(self):
        self.client.stop_channels()
        self.manager.shutdown_kernel(now=True)

    def run(self, *cells):
        """What the cells showed: the data of each display, and {"stream": text} for what they printed."""
        outputs = []

        def keep(message):
            if message["msg_type"] == "stream":
                outputs.append({"stream": message["content"]["text"]})
            elif message["msg_type"] in ("display_data", "execute_result"):
                outputs.append(message["content"]["data"])

        for cell in cells:
            reply = self.client.execute_interactive(cell, output_hook=keep, stop_on_error=False)["content"]
            if reply["status"] != "ok":
                error = CellError(f"{reply['ename']}: {reply['evalue']}")
                error.add_note("\n".join(reply["traceback"]))
                raise error
        return outputs

    def text(self, *cells):
        return "\n".join(output.get("text/plain", output.get("stream", "")) for output in self.run(*cells))

    def start_in(self, folder):
        """No variable and no history is left of the last notebook."""
        folder.mkdir(parents=True, exist_ok=True)
        self.run(f"import os; os.chdir({str(folder)!r})", "%reset -f", "%reset -f in")


def cells_of(name, typed="", **injected):
    """A notebook's code. `typed` is added to its parameters cell, and `injected` follows that as papermill's does."""
    first, *rest = (cell.source for cell in nbformat.read(find(name), 4).cells if cell.cell_type == "code")
    lines = [f"{name} = {value!r}\n" for name, value in injected.items()]
    return [f"{first}\n{typed}", *([INJECTED + "".join(lines)] if lines else []), *rest]
