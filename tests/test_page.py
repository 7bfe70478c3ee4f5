"""The page of `adgen show --html`, and the same view in a notebook, driven in a real browser."""

import os
import re
import runpy
import shutil
from pathlib import Path

import numpy as np
import pytest
from IPython.core.formatters import DisplayFormatter
from selenium import webdriver
from selenium.webdriver.common.by import By
from selenium.webdriver.common.keys import Keys

import adgen
from adgen.cli import main

pytestmark = pytest.mark.usefixtures("model")
MARKUP = "</script></div><img src=x onerror=\"document.title='ran'\"> &amp; {braces}"
MODEL = f"""\
import numpy as np


def squash(u):
    return np.tanh(u)


def iterate(x: "float64[:]", steps: int):
    for _ in range(steps):
        # {MARKUP}
        x = np.sin(
            x
        )
    y = squash(x)
    return np.sum(y)
"""
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


@pytest.fixture(scope="module")
def browser():
    if not (driver := shutil.which("chromedriver")):
        pytest.skip("needs Chromium and chromedriver")
    options = webdriver.ChromeOptions()
    for flag in ["--headless", "--disable-gpu", "--host-resolver-rules=MAP * ~NOTFOUND", *QUIET]:
        options.add_argument(flag)
    if hasattr(os, "geteuid") and os.geteuid() == 0:  # Chromium will not start as root otherwise
        options.add_argument("--no-sandbox")
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as chromium:
        yield chromium


class Shown:
    def __init__(self, element):
        self.element = element

    def texts(self, selector):
        script = "return [...arguments[0].querySelectorAll(arguments[1])].map(row => row.textContent.trim())"
        return self.element.parent.execute_script(script, self.element, selector)

    def row(self, pane, text):
        selector = f".adgen-{pane} .adgen-row"
        position = next(i for i, own in enumerate(self.texts(selector)) if text in own and own[0] != "#")
        return self.element.find_elements(By.CSS_SELECTOR, selector)[position]

    def marked(self):
        """The source, forward and derivative lines."""
        kinds = ".adgen-source ", ".adgen-code :not(.adgen-derivative)", ".adgen-code .adgen-derivative"
        return [self.texts(f"{kind}.adgen-marked") for kind in kinds]


def views(browser, path):
    browser.get(Path(path).resolve().as_uri())
    return list(map(Shown, browser.find_elements(By.CLASS_NAME, "adgen-view")))


@pytest.fixture
def page(browser):
    assert main(["show", "model.py", "-f", "iterate", "--html", "page.html"]) == 0
    (shown,) = views(browser, "page.html")
    return shown


def test_a_source_line_marks_its_forward_and_reverse_lines(page):
    assert page.marked() == [[], [], []]
    page.row("source", "np.sin(").click()
    source, forward, reverse = page.marked()
    assert source == ["x = np.sin(", "x", ")"]
    assert any("np.sin(x)" in line for line in forward) and not any("tanh" in line for line in forward)
    assert any("np.cos(x)" in line for line in reverse) and not any("cosh" in line for line in reverse)
    rows = [page.row("code", text) for text in ("np.sin(x)", "np.cos(x)", "np.tanh(")]
    assert len({row.value_of_css_property("background-color") for row in rows}) == 3


def test_a_generated_line_marks_its_source_and_the_calls_that_led_there(page):
    page.row("source", "np.sin(").click()
    page.row("code", "cosh").send_keys(Keys.ENTER)
    source, forward, _ = page.marked()
    assert source == ["y = squash(x)", "return np.tanh(u)"]
    assert any("np.tanh(" in line for line in forward)


def test_a_call_marks_what_was_inlined_for_it(page):
    page.row("source", "y = squash").click()
    assert any("cosh" in line for line in page.marked()[2])


def test_the_users_text_stays_text_and_nothing_is_fetched(page, browser):
    assert f"# {MARKUP}" in page.texts(".adgen-source .adgen-row")
    assert f"# {MARKUP}" in page.texts(".adgen-code .adgen-row")
    assert browser.title == "Adjoint of `iterate` with respect to x."
    assert not browser.find_elements(By.CSS_SELECTOR, "[src], [href]")
    assert page.texts("dt") == ["form", "active", "saved"]


def test_a_notebook_holds_views_that_do_not_disturb_each_other(browser):
    iterate = runpy.run_path("model.py")["iterate"]
    derivatives = [adgen.grad(iterate), adgen.grad(iterate, form="general")]
    derivatives[0](np.ones(2), 3)
    cells = [DisplayFormatter().format(derivative)[0]["text/html"] for derivative in derivatives]
    Path("notebook.html").write_text("<!DOCTYPE html>" + "".join(cells))
    static, general = views(browser, "notebook.html")
    static.row("source", "np.tanh").click()
    assert static.marked()[2] and general.marked() == [[], [], []]
    general.row("source", "np.sum").click()
    (line,) = general.marked()[1]
    assert line.startswith("return") and "'sum'" in line


@pytest.mark.parametrize("backend", ["numpy", "numba"])
def test_a_notebook_gives_the_same_decisions_as_the_page(backend, capsys):
    def decisions(html):
        return dict(re.findall("<dt>(.*?)</dt><dd>(.*?)</dd>", html))

    Path("model.py").write_text(MODEL.replace("    y = ", "    print(steps)\n    y = "))
    assert main(["show", "model.py", "-f", "iterate", "--backend", backend, "--html", "-"]) == 0
    expected = decisions(capsys.readouterr().out)
    assert "on the tape" in expected["saved"] and "x" in expected["active"]
    assert ("print(steps)" in expected.get("in NumPy", "")) == (backend == "numba")
    for _ in range(2):  # the second finds Numba's module in the cache
        derivative = adgen.grad(runpy.run_path("model.py")["iterate"], backend=backend)
        derivative.specialisation(np.ones(2), 3)
        assert decisions(derivative._repr_html_()) == expected


def test_a_derivative_that_cannot_be_shown_yet_falls_back_on_its_repr():
    iterate = runpy.run_path("model.py")["iterate"]
    assert "after a call" in adgen.grad(iterate)._repr_html_()
    assert adgen.grad(iterate, backend="numba")._repr_html_() is None
    assert adgen.grad(np.sum)._repr_html_() is None


def test_file_names_are_escaped_and_source_is_never_replaced(capsys):
    Path("model.py").rename("<b>.py")
    assert main(["show", "<b>.py", "-f", "iterate", "--backend", "numba", "--html", "-"]) == 0
    assert "<b>" not in capsys.readouterr().out
    assert main(["show", "<b>.py", "-f", "iterate", "--html", "<b>.py"]) == 2
    assert Path("<b>.py").read_text() == MODEL
