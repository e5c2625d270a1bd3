"""The one kind of widget: controls above a picture that is drawn again when they change. For ipywidgets 7.7 and 8."""

import base64
import html
from collections.abc import Callable
from functools import partial
from typing import Any

import ipywidgets as widgets
import traitlets
from PIL import Image

from lib.show.record import display
from lib.show.sheets import encoded, header

WIDGET_VIEW = "application/vnd.jupyter.widget-view+json"
LARGE_UPLOAD = 10 * 2**20 - 4096  # Jupyter's own limit for one message, less the message's wrapping
# JupyterLab prefers a widget to its still even when the widget's kernel is gone, and then shows an error. This style,
# in the output after the widget's, puts the still in place of a widget that has no content.
STAND_IN = """<style id="still-{id}">
.jp-OutputArea-child:has(+ * #still-{id}) > .jp-OutputArea-output:not(:has(*)) {{
  content: url("data:image/jpeg;base64,{still}"); width: auto; max-width: 100%; height: auto; flex: 0 1 auto; }}
</style>"""


class _Herald(widgets.Widget):
    """Linked to an upload in the browser, it brings the file's name and size, without its bytes, ahead of the file."""

    files = traitlets.Any([]).tag(sync=True)


class Explorer(widgets.VBox):
    """`draw` takes each control's value by name. Where no kernel runs, as on GitHub, the first picture stands in.

    An upload's value is a tuple of up to one file, with its `name` and `content`.
    """

    def __init__(self, draw: Callable[..., Image.Image], *extras: widgets.Widget, **controls: widgets.Widget) -> None:
        self.draw, self.controls, self.message = draw, controls, ""
        self.upload: tuple[dict[str, Any], ...] = ()
        self.status, self._failed = widgets.HTML(), False
        self._spent_with: dict[widgets.FileUpload, tuple[widgets.Widget, ...]] = {}
        self.picture = widgets.Image(value=encoded(draw(**self.values())), format="jpeg")
        self.picture.layout = widgets.Layout(max_width="100%", align_self="flex-start")
        for name, control in controls.items():
            control.description = control.description or name.replace("_", " ")
            if isinstance(control, widgets.FileUpload):
                self._watch_upload(name, control)
            else:
                control.observe(self.refresh, "value")
        rows = [widgets.HBox(row, layout={"flex_flow": "row wrap"}) for row in (list(controls.values()), extras) if row]
        super().__init__([*rows, self.status, self.picture])

    def values(self) -> dict[str, Any]:
        controls = self.controls.items()
        return {name: self.upload if isinstance(each, widgets.FileUpload) else each.value for name, each in controls}

    def say(self, message: str) -> None:
        self.message, self.status.value, self._failed = message, html.escape(message), False

    def refresh(self, change: Any = None) -> None:
        try:
            self.picture.value = encoded(self.draw(**self.values()))
        except (ValueError, OSError) as error:  # raised in a callback, it would reach only Jupyter's log
            self.say(str(error))
            self._failed = True
        else:
            self.say("" if self._failed else self.message)

    def _watch_upload(self, name: str, button: widgets.FileUpload) -> None:
        self.herald = _Herald()
        link = widgets.jsdlink(
            (button, "metadata" if button.has_trait("metadata") else "value"), (self.herald, "files")
        )
        self.herald.observe(partial(self._announced, name), "files")
        button.observe(partial(self._arrived, name), "value")
        self._spent_with[button] = link, self.herald, button

    def _renew_upload(self, name: str) -> None:
        """A button whose file was cut off never sends again, and any button ignores the same file a second time."""
        self.controls[name] = button = photo_upload()
        self._watch_upload(name, button)
        self.children[0].children = list(self.controls.values())

    def _announced(self, name: str, change: Any) -> None:
        for file in change.new or ():
            if file["size"] > LARGE_UPLOAD:
                self._renew_upload(name)
                self.say(
                    f"{file['name']} has {file['size'] / 1e6:.0f} MB. If this message stays, Jupyter has refused it, "
                    "and the picture below is not of it. Upload a copy below 10 MB; `carstudy lab` takes up to 128 MB."
                )

    def _arrived(self, name: str, change: Any) -> None:
        files, before = change.new, self.upload
        if isinstance(files, dict):  # ipywidgets 7
            files = [{"name": key, "content": file["content"]} for key, file in files.items()]
        self.upload = tuple({"name": file["name"], "content": bytes(file["content"])} for file in files[-1:])
        try:
            self.picture.value = encoded(self.draw(**self.values()))
            self.say("".join(f"Showing {file['name']}." for file in self.upload))
        except ValueError as error:
            self.upload = before
            self.say(f"{files[-1]['name']} was not used: {str(error).removeprefix('The photo: ')}")
        if change.owner is self.controls[name]:
            self._renew_upload(name)
        for spent in self._spent_with.pop(change.owner, ()):
            spent.close()  # or ipywidgets would keep the file's bytes for good

    def _ipython_display_(self, **options: Any) -> None:
        still, view = base64.b64encode(self.picture.value).decode(), {"version_major": 2, "version_minor": 0}
        display({WIDGET_VIEW: view | {"model_id": self.model_id}, "image/jpeg": still, "text/plain": repr(self)})
        display({"text/html": STAND_IN.format(id=self.model_id, still=still), "text/plain": ""})

    def __repr__(self) -> str:
        return "An interactive figure, which needs a running notebook."


def notice(text: str) -> Explorer:
    """In place of an explorer that has nothing to show."""
    return Explorer(lambda: header(text))


def menu(options: Any, **settings: Any) -> widgets.Dropdown:
    """As wide as its longest name."""
    return widgets.Dropdown(options=options, layout={"width": "max-content", "max_width": "98%"}, **settings)


def photo_upload() -> widgets.FileUpload:
    return widgets.FileUpload(accept="image/*", description="Your photo")
