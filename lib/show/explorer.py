"""The one kind of widget: controls above a picture that is drawn again when they change."""

import base64
from collections.abc import Callable
from typing import Any

import ipywidgets as widgets
from PIL import Image

from lib.show.sheets import WIDTH, as_jpeg, sheet


class Explorer(widgets.VBox):
    """`draw` takes each control's value by name. Where no kernel runs, as on GitHub, the first picture stands in."""

    def __init__(self, draw: Callable[..., Image.Image], *extras: widgets.Widget, **controls: widgets.Widget) -> None:
        self.draw, self.controls = draw, controls
        self.picture = widgets.Image(value=as_jpeg(draw(**self.values())), format="jpeg")
        self.picture.layout = widgets.Layout(width="100%", max_width=f"{WIDTH}px")
        for name, control in controls.items():
            control.description = control.description or name.replace("_", " ")
            control.observe(self.refresh, "value")
        rows = [widgets.HBox(row, layout={"flex_flow": "row wrap"}) for row in (list(controls.values()), extras) if row]
        super().__init__([*rows, self.picture])

    def values(self) -> dict[str, Any]:
        return {name: control.value for name, control in self.controls.items()}

    def refresh(self, change: Any = None) -> None:
        try:
            image = self.draw(**self.values())
        except ValueError as error:  # raised in a callback, it would reach only Jupyter's log
            image = sheet([(str(error), [])])
        self.picture.value = as_jpeg(image)

    def _repr_mimebundle_(self, **options: Any) -> dict[str, Any]:
        still = {"image/jpeg": base64.b64encode(self.picture.value).decode(), "text/plain": "An interactive figure"}
        return super()._repr_mimebundle_(**options) | still


def photo_upload() -> widgets.FileUpload:
    return widgets.FileUpload(accept="image/*", description="Your photo")
