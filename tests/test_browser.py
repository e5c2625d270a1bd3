import io
import json

import nbformat
import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from lib.data.catalog import load_catalog
from lib.system.files import SHIPPED_NOTEBOOKS
from tests.browser import CHROMIUM, lab

PATIENCE = {"timeout": 60_000}
JUPYTERS_OWN_LIMIT = '--ServerApp.tornado_settings={"websocket_max_message_size": 10485760}'


@pytest.mark.skipif(not CHROMIUM, reason="needs chromium on the PATH")
def test_picking_a_part_in_jupyterlab_and_coming_back_the_next_day(tmp_path):
    notebook = nbformat.read(SHIPPED_NOTEBOOKS / "08_parts.ipynb", 4)
    parameters = next(cell for cell in notebook.cells if "parameters" in cell.metadata.get("tags", []))
    parameters.source += f"\npreset = 'smoke'\nseeds = [0]\nout = {str(tmp_path)!r}"
    nbformat.write(notebook, tmp_path / "parts.ipynb")
    Image.new("RGB", (2000, 2000)).save(tmp_path / "large.bmp")

    with lab(tmp_path, JUPYTERS_OWN_LIMIT) as opened:
        page = opened("parts.ipynb", height=4000)
        picture, status = page.locator("img.widget-image"), page.locator(".widget-html-content")

        def redraws(action):
            before = picture.get_attribute("src")
            action()
            expect(picture).not_to_have_attribute("src", before, **PATIENCE)

        def upload(file):
            with page.expect_file_chooser() as chooser:
                page.get_by_role("button", name="Your photo (0)").click()
            chooser.value.set_files(file)

        expect(picture).to_be_visible(**PATIENCE)
        redraws(lambda: page.locator(".widget-dropdown select").select_option("layer2"))
        redraws(lambda: page.locator(".widget-slider", has_text="box size").locator(".noUi-handle").press("ArrowRight"))
        upload(tmp_path / "large.bmp")
        expect(status).to_contain_text("large.bmp has 12 MB", **PATIENCE)
        redraws(lambda: upload(load_catalog("rendered:tiny")["path"][0]))
        page.get_by_role("button", name="Clear picks").click()
        page.get_by_placeholder("a name, such as headlamp").fill("<b>$lamp$</b>")
        page.get_by_role("button", name="Pick", exact=True).click()
        page.locator(".widget-button", has_text="Save").click()
        expect(status).to_contain_text("Saved to part_choice.json: <b>$lamp$</b>", **PATIENCE)
        page.screenshot(path=tmp_path / "running.png")
        with page.expect_response(lambda response: response.request.method == "PUT" and "parts.ipynb" in response.url):
            page.keyboard.press("Control+s")

    saved = json.loads((tmp_path / "part_choice.json").read_text())
    assert (saved["layer"], list(saved["channels"])) == ("layer2", ["<b>$lamp$</b>"])
    assert saved["share"] == pytest.approx(0.45)

    with lab(tmp_path) as opened:
        page = opened("parts.ipynb", height=4000, run=False)
        output = page.locator(".jp-OutputArea-output", has_text="Error displaying widget")
        # The error stays in the page's text. What counts is that a picture is drawn in its place.
        expect(output).to_be_visible(**PATIENCE)
        seen = np.array(Image.open(io.BytesIO(output.screenshot(path=tmp_path / "reopened.png"))).convert("RGB"))
        assert len(seen) > 400 and (seen.max(2) < 200).mean() > 0.2
