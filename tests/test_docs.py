"""The README and the docs are true: their code runs, and the output that they quote is current.

    ADGEN_REFRESH_DOCS=1 python -m pytest tests/test_docs.py      rewrites the quoted output

Each page is played from top to bottom in an empty folder. Its fenced blocks mean:

- `python` that starts with `# name.py`: a file, which is written there;
- `console`: `$ adgen ...` commands, each followed by what it prints;
- any after `<!-- function NAME of PATH -->`: that function of a generated module;
- any after `<!-- from PATH -->`: lines quoted from a file of the repository;
- any other `python`: part of one script, which runs last.
"""

import ast
import contextlib
import io
import os
import re
import runpy
import shlex
import sys
from pathlib import Path

import cupy_double
import pytest

from adgen.cli import main

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^(?:<!-- (?P<mark>[^\n]*) -->\n)?```(?P<language>\w*)\n(?P<text>.*?)^```$", re.M | re.S)


def transcript(text):
    parts = []
    for command in re.findall(r"^\$ (.*)", text, re.M):
        program, *arguments = shlex.split(command)
        assert program == "adgen", "other commands belong in an `sh` block"
        with contextlib.redirect_stdout(printed := io.StringIO()), contextlib.redirect_stderr(printed):
            main(arguments)
        assert "internal error" not in printed.getvalue()
        parts.append(f"$ {command}\n{printed.getvalue()}")
    assert ("error:" in "".join(parts)) == ("error:" in text), "an example has started or stopped failing"
    return "".join(parts)


def definition(name, path):
    text = Path(path).read_text(encoding="utf-8")
    (node,) = [node for node in ast.parse(text).body if getattr(node, "name", "") == name]
    return ast.get_source_segment(text, node) + "\n"


def current_text(block, script):
    """What the block should hold. Files are written, and code is added to the script, on the way."""
    mark, language, text = block["mark"] or "", block["language"], block["text"]
    if found := re.fullmatch(r"function (\w+) of (\S+)", mark):
        return definition(*found.groups())
    if found := re.fullmatch(r"from (\S+)", mark):
        assert text in (ROOT / found[1]).read_text(encoding="utf-8"), f"{found[1]} no longer has:\n{text}"
    elif language == "console":
        return transcript(text)
    elif language == "python" and (found := re.match(r"# (\w+\.py)\n", text)):
        Path(found[1]).write_text(text, encoding="utf-8")
    elif language == "python":
        script.append(text)
    return text


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """A page's files can be imported, and are forgotten afterwards."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    yield tmp_path
    for file in tmp_path.glob("*.py"):
        sys.modules.pop(file.stem, None)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page(page, folder):
    quoted, script = page.read_text(encoding="utf-8"), []

    def refreshed(block):
        return quoted[block.start() : block.start("text")] + current_text(block, script) + "```"

    current = BLOCK.sub(refreshed, quoted)
    if os.environ.get("ADGEN_REFRESH_DOCS") and current != quoted:
        page.write_text(current, encoding="utf-8")
    else:
        assert quoted == current, "run `ADGEN_REFRESH_DOCS=1 python -m pytest tests/test_docs.py`"
    (path := folder / "page.py").write_text("\n\n".join(script), encoding="utf-8")
    with cupy_double.installed() if page.name == "gpu.md" else contextlib.nullcontext():
        runpy.run_path(str(path), run_name="__main__")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    prose = BLOCK.sub("", page.read_text(encoding="utf-8"))
    targets = re.findall(r"\]\((?!https?:)([^)#]+)[^)]*\)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_to_headings(page):
    def anchors(path):
        headings = re.findall(r"^#+ (.*)", BLOCK.sub("", path.read_text(encoding="utf-8")), re.M)
        return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}

    links = re.findall(r"\]\((?!https?:)([^)#]*)#([^)]+)\)", page.read_text(encoding="utf-8"))
    assert [link for link in links if link[1] not in anchors(page.parent / (link[0] or page.name))] == []


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text(encoding="utf-8")
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []
