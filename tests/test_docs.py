"""The manual is true: its examples run, its links lead somewhere, and it leaves out no name."""

import re
import sys
import textwrap
import types
import uuid
from pathlib import Path

import pytest
from support.provider import Provider, Reply

import turnlog
from turnlog.cli import main

ROOT = Path(__file__).resolve().parents[1]
PAGES = {
    path.relative_to(ROOT).as_posix(): path.read_text(encoding="utf-8")
    for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
}
BLOCK = re.compile(r"^ *```python\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)
SAMPLES = {"integer": 905, "number": 905, "boolean": True, "array": [], "object": {}}


def model(request):
    """Answers a prompt by calling the first tool, if there is one, and anything else with text."""
    last, tools = request.messages[-1], request.body.get("tools")
    content = last.get("content")
    is_result = isinstance(content, list) and content[-1].get("type") == "tool_result"
    if not tools or last.get("role") != "user" or is_result:
        return "Take the 9:05 to Lyon."
    tool = tools[0].get("function", tools[0])
    wanted = (tool.get("parameters") or tool.get("input_schema") or {}).get("properties", {})
    arguments = {name: SAMPLES.get(str(spec.get("type")), "Lyon") for name, spec in wanted.items()}
    return Reply(calls=[(f"call_{uuid.uuid4().hex}", tool["name"], arguments)])


@pytest.mark.parametrize("page", [page for page, text in PAGES.items() if "```python" in text])
def test_the_examples_of_a_page_run_in_order(page, tmp_path, monkeypatch):
    text, module = PAGES[page], types.ModuleType("__main__")
    blocks = list(BLOCK.finditer(text))
    assert len(blocks) == text.count("```python")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "__main__", module)
    scratch = {"HOME": tmp_path, "USERPROFILE": tmp_path, "DSH_HOME": tmp_path / ".dsh"}
    with Provider(model) as provider:
        for name, value in (provider.env | scratch).items():
            monkeypatch.setenv(name, str(value))
        for block in blocks:
            above = "\n" * text.count("\n", 0, block.start(1))  # Errors then name the page's line.
            code = compile(above + textwrap.dedent(block[1]), str(ROOT / page), "exec")
            exec(code, vars(module))
    assert [request.refusal for request in provider.requests if request.refusal] == []


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_to_a_file_and_a_heading_that_exist(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", PAGES[page], flags=re.DOTALL)
    for name, anchor in re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", prose):
        target = (ROOT / page).parent / name if name else ROOT / page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_every_public_name_is_in_the_api_page():
    assert set(turnlog.__all__) - set(re.findall(r"`(\w+)", PAGES["docs/api.md"])) == set()


def test_every_command_is_on_some_page():
    assert (
        set(main.list_commands(None))
        - set(re.findall(r"turnlog ([\w-]+)", " ".join(PAGES.values())))
        == set()
    )
