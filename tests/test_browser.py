import json
import re

import nbformat
import pytest
from playwright.sync_api import expect

from lib.data.catalog import load_catalog
from lib.system.files import SHIPPED_NOTEBOOKS
from tests.browser import CHROMIUM, lab


@pytest.mark.skipif(not CHROMIUM, reason="needs chromium on the PATH")
def test_picking_a_part_in_jupyterlab(tmp_path):
    notebook = nbformat.read(SHIPPED_NOTEBOOKS / "08_parts.ipynb", 4)
    parameters = next(cell for cell in notebook.cells if "parameters" in cell.metadata.get("tags", []))
    parameters.source += f"\npreset = 'smoke'\nout = {str(tmp_path)!r}"
    nbformat.write(notebook, tmp_path / "parts.ipynb")

    with lab(tmp_path) as run_all:
        page = run_all("parts.ipynb", height=4000)
        picture, status = page.locator("img.widget-image"), page.locator(".widget-text input:disabled")

        def redraws(action):
            before = picture.get_attribute("src")
            action()
            expect(picture).not_to_have_attribute("src", before, timeout=30_000)

        def slide(name):
            page.locator(".widget-slider", has_text=name).locator(".noUi-handle").press("ArrowRight")

        expect(picture).to_be_visible(timeout=60_000)
        redraws(lambda: page.locator(".widget-dropdown select").select_option("layer2"))
        for name in ("rank", "box size", "vehicles"):
            redraws(lambda name=name: slide(name))
        with page.expect_file_chooser() as chooser:
            page.get_by_role("button", name="Your photo").click()
        redraws(lambda: chooser.value.set_files(load_catalog("rendered:tiny")["path"][0]))
        page.get_by_placeholder("a name, such as headlamp").fill("<b>lamp</b>")
        page.get_by_role("button", name="Pick", exact=True).click()
        page.locator(".widget-button", has_text="Save").click()
        expect(status).to_have_value(re.compile("Saved to part_choice.json: <b>lamp</b>"), timeout=30_000)
        page.screenshot(path=tmp_path / "parts.png")

    saved = json.loads((tmp_path / "part_choice.json").read_text())
    assert (saved["layer"], list(saved["channels"]), saved["share"]) == ("layer2", ["<b>lamp</b>"], pytest.approx(0.45))
