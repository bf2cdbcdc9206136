"""The manual's examples run, in order, in a scratch folder.

A block with a title is saved under that name. A `text` block is the output of the block before it.
"""

import doctest
import re
import shlex
import shutil
from pathlib import Path

import pytest

import ihh_er as ihh
from ihh_er.base import limits
from ihh_er.cli.main import parser
from ihh_er.schema.spec import ColumnSpec, Spec
from tests.oracles import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r'^```(\w+)(?: title="(.*?)")?\n(.*?)^```', re.DOTALL | re.MULTILINE)
LOOSELY = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE


def text_of(name):
    return (ROOT / name).read_text("utf-8")


def anchors(page):
    headings = re.findall(r"^#+ (.*)", text_of(page), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_examples_run_and_its_links_lead_somewhere(page, run, capsys):
    shutil.copytree(ROOT / "data", "data")
    text, names, printed = text_of(page), {}, ""
    assert text.startswith("# ")
    for language, title, code in BLOCK.findall(text):
        if title:
            Path(title).write_text(code, "utf-8")
        elif language == "python":
            exec(code, names)
            printed = capsys.readouterr().out
        elif language == "sh":
            for line in re.findall(r"^ihh-er (.*)", code, re.MULTILINE):
                printed = run(*shlex.split(line, comments=True)).out
        elif language == "text":
            assert doctest.OutputChecker().check_output(code, printed, LOOSELY), printed
    for link, heading in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)", BLOCK.sub("", text)):
        target = page.parent / link if link else page
        assert target.exists(), link
        assert not heading or heading in anchors(target), f"{link}#{heading}"


def test_the_reference_covers_every_name_option_key_and_limit():
    api, data = text_of("docs/api.md"), text_of("docs/spec.md")
    commands = parser()._subparsers._group_actions[0].choices
    options = {
        a.option_strings[0] for c in commands.values() for a in c._actions if a.option_strings
    }
    assert [word for word in (*ihh.__all__, *commands, *options - {"-h"}) if word not in api] == []
    keys = {*Spec.__dataclass_fields__, *ColumnSpec.__dataclass_fields__, "from"}
    keys -= {"source", "reasons"}  # the first is written `from`, and the second only as comments
    assert [key for key in keys if f"`{key}`" not in data] == []
    sizes = [f"| {value:,} " for name, value in vars(limits).items() if name.startswith("MAX")]
    assert [size for size in sizes if size not in api] == []


def test_the_architecture_names_only_files_and_definitions_that_exist():
    quoted = set(re.findall(r"`([\w./]+)`", text_of("docs/architecture.md").split("## Tests")[0]))
    paths = {word for word in quoted if word.endswith((".py", ".pyi", "/"))}
    assert len(paths) > 40
    assert [x for x in paths if not ((ROOT / "ihh_er" / x).exists() or (ROOT / x).exists())] == []
    source = "".join(path.read_text("utf-8") for path in ROOT.glob("ihh_er/**/*.py"))
    names = {name for word in quoted - paths for name in word.split(".")}
    assert names - set(re.findall(r"\w+", source)) == set()
