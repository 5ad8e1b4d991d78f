import json
import os
import shutil
import subprocess
import sys
import time
from urllib.parse import urlsplit

import nbformat
import pytest
from playwright.sync_api import expect, sync_playwright

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
TIMEOUT_SECONDS = 120
CELL = """\
import fmpose
from fmpose.data.datasets import load_sequences

keypoints = load_sequences("sample", "test")[0].keypoints[:200:25]
fmpose.load().from_keypoints(keypoints, "h36m17", hypotheses=4)"""
PLOT = "document.querySelector('.js-plotly-plot')"

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="chromium is not on PATH")


@pytest.fixture
def notebook_url(tmp_path):
    """Start JupyterLab on a free local port, with its settings in `tmp_path`, and return the URL of a notebook."""
    kernelspec = {"name": "python3", "display_name": "Python 3"}
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(CELL)], metadata={"kernelspec": kernelspec})
    nbformat.write(notebook, tmp_path / "viewer.ipynb")
    directories = {f"JUPYTER_{kind}_DIR": str(tmp_path / kind) for kind in ("CONFIG", "DATA", "RUNTIME")}
    options = ["--no-browser", "--allow-root", "--ip=127.0.0.1", "--port=0", "--LabApp.extension_manager=readonly"]
    command = [sys.executable, "-m", "jupyterlab", *options, "--LabApp.expose_app_in_browser=True"]
    with subprocess.Popen(command, cwd=tmp_path, env=os.environ | directories) as server:
        try:
            deadline = time.monotonic() + TIMEOUT_SECONDS
            while not list(tmp_path.glob("RUNTIME/jpserver-*-open.html")):  # written after the .json
                assert server.poll() is None and time.monotonic() < deadline, "JupyterLab did not start"
                time.sleep(0.2)
            info = json.loads(next(tmp_path.glob("RUNTIME/jpserver-*.json")).read_text())
            yield f"{info['url']}lab/tree/viewer.ipynb?token={info['token']}"
        finally:
            server.terminate()


@pytest.fixture
def page():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM)
        page = browser.new_page(viewport={"width": 1100, "height": 900})
        page.set_default_timeout(1000 * TIMEOUT_SECONDS)
        yield page


def test_viewer_plays_scrubs_and_rotates_offline_in_jupyterlab(notebook_url, page):
    def get_displayed_pose():
        return page.evaluate(f"Array.from({PLOT}._fullData[1].x)")

    def get_eye():
        return page.evaluate(f"{PLOT}._fullLayout.scene._scene.getCamera().eye")

    def wait_for_frame(index):
        label = page.locator(".slider-group > .slider-label")
        expect(label).to_have_text(f"frame {index}", timeout=1000 * TIMEOUT_SECONDS)
        page.wait_for_function(f"!{PLOT}._transitionData._animationRaf")

    hosts = set()
    page.on("request", lambda request: hosts.add(urlsplit(request.url).hostname))
    page.goto(notebook_url)
    page.get_by_text("Python 3 (ipykernel) | Idle").wait_for()
    page.evaluate("jupyterapp.commands.execute('notebook:run-all-cells')")
    assert "Traceback" not in page.locator(".jp-OutputArea").inner_text()
    page.wait_for_function(f"{PLOT}?._transitionData?._frames.length == 8")
    first_pose, initial_eye = get_displayed_pose(), get_eye()

    box = page.locator(".js-plotly-plot canvas").first.bounding_box()
    x, y = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
    page.mouse.move(x, y)
    page.mouse.down()
    page.mouse.move(x + 100, y, steps=5)
    page.mouse.up()
    page.wait_for_function(f"Math.abs({PLOT}.layout.scene.camera.eye.y - {initial_eye['y']}) > 0.3")

    page.locator(".updatemenu-button", has_text="Play").click()
    wait_for_frame(7)
    assert get_displayed_pose() != first_pose
    assert abs(get_eye()["y"] - initial_eye["y"]) > 0.3, "playing reset the rotation"

    page.locator(".slider-rail-touch-rect").click(position={"x": 2, "y": 10})
    wait_for_frame(0)
    assert get_displayed_pose() == first_pose
    assert not page.locator(".modebar-btn[data-title*=Share], .modebar-btn[data-title*=Cloud]").count()
    assert hosts <= {"127.0.0.1", None}  # None: data URLs
