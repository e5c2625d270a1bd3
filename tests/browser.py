"""Real JupyterLab, started by `carstudy lab`, in headless Chromium."""

import os
import secrets
import shutil
import socket
import subprocess
import sys
from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

CHROMIUM = shutil.which("chromium")
OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


@contextmanager
def lab(folder, *further):
    """Yields a function that opens a notebook of `folder`, runs all its cells if asked to, and returns the page."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    token = secrets.token_hex(16)
    private = {
        f"JUPYTER{name}_DIR": str(folder / ".jupyter" / name)
        for name in ("_CONFIG", "_RUNTIME", "_DATA", "LAB_WORKSPACES")  # the data hold the notebooks' signatures
    }
    options = [f"--port={port}", f"--ServerApp.root_dir={folder}", "--LabApp.news_url=None"]
    options += [
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
        "--LabApp.extension_manager=readonly",
    ]
    command = [sys.executable, "-m", "lib", "lab", "--no-browser", *options, *further]
    server = subprocess.Popen(
        command, env=os.environ | private | {"JUPYTER_TOKEN": token}, stderr=subprocess.PIPE, text=True
    )
    try:
        assert any("is running at" in line for line in server.stderr), "JupyterLab did not start"
        with sync_playwright() as playwright:
            browser = playwright.chromium.launch(executable_path=CHROMIUM, args=OFFLINE)

            def opened(name, height=1500, run=True):
                page = browser.new_page(viewport={"width": 1500, "height": height})
                page.goto(f"http://127.0.0.1:{port}/doc/tree/{name}?token={token}")
                # The toolbar's indicator reads idle before there is a kernel too, and Run All then skips every cell.
                expect(page.get_by_role("button", name="(ipykernel) | Idle")).to_be_visible(timeout=90_000)
                page.wait_for_load_state("networkidle")
                if run:
                    page.get_by_role("menuitem", name="Run", exact=True).click()
                    page.locator(".lm-Menu-itemLabel").get_by_text("Run All Cells", exact=True).click()
                return page

            yield opened
    finally:
        server.terminate()
        server.communicate(timeout=30)
