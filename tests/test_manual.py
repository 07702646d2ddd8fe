"""The manual's examples run, its links lead somewhere, and its reference is complete."""

import re
import shlex
from pathlib import Path

import pytest

import moecomm
import quant
import ranks
from scripts import api_reference
from tests.moecomm.command import BIN, spawn
from tests.test_promises import flags_of

ROOT = Path(__file__).parents[1]
PAGES = {path.name: path for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]}
EXCERPTS = ("tutorial.md", "porting.md", "checking.md")  # of examples/tutorial, which has tests
NEEDS_USERS_FILE = re.compile(r"safetensors|ibm-granite|combine\.py:main|\.toml|\$")


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def shown_runs():
    """What the manual shows of each `moecomm run`. The README shows the one with no flags."""
    for page in PAGES.values():
        for block in blocks(page, "console"):
            prompt, _, output = block.partition("\n")
            if prompt.startswith("$ moecomm run"):
                yield prompt.removeprefix("$ "), output
    [default] = (text for text in blocks(PAGES["README.md"], "text") if text.startswith("Verified"))
    yield "moecomm run", default


def without_times(output):
    return [re.sub(r"[\d.]+ m?s\b █*", "", line).split() for line in output.splitlines()]


def commands():
    yield from (line for line, _ in shown_runs())
    for page in PAGES.values():
        lines = "".join(blocks(page, "sh")).replace("\\\n", " ").splitlines()
        for line in lines + re.findall(r"\? \| `(moecomm .*?)` \|", page.read_text()):
            if re.match(r"(mpiexec -n \d )?moecomm ", line) and not NEEDS_USERS_FILE.search(line):
                yield shlex.join(shlex.split(line, comments=True))


@pytest.mark.parametrize(
    "name",
    [name for name, page in PAGES.items() if blocks(page, "python") and name not in EXCERPTS],
)
def test_python_examples_run(name):
    namespace = {"__name__": "__main__"}
    for block in blocks(PAGES[name], "python"):
        exec(compile(block, name, "exec"), namespace)


@pytest.mark.mpi
@pytest.mark.slow
@pytest.mark.parametrize("line", dict.fromkeys(commands()))
def test_commands_run(line, tmp_path):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    words = [BIN / word if word in ("moecomm", "mpiexec") else word for word in shlex.split(line)]
    done = spawn(*words, cwd=tmp_path)
    assert done.status == 0 and done.out, done.err
    for shown in (output for command, output in shown_runs() if command == line):
        assert without_times(done.out) == without_times(shown)


@pytest.mark.parametrize("name", PAGES)
def test_links_lead_somewhere(name):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", PAGES[name].read_text()):
        target = PAGES[name].parent / (file or name)
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings], anchor


def test_the_readme_lists_every_page():
    readme = PAGES["README.md"].read_text()
    unlisted = [name for name, page in PAGES.items() if f"({page.relative_to(ROOT)})" not in readme]
    assert unlisted == ["README.md"]


def test_the_guides_pytest_file_passes(tmp_path):
    (tmp_path / "test_ring.py").write_text(blocks(PAGES["put-it-in-ci.md"], "python")[0])
    done = spawn(BIN / "pytest", "test_ring.py", cwd=tmp_path)
    assert done.status == 0 and "3 passed" in done.out, done.out


def test_the_reference_names_everything_public():
    text = PAGES["reference.md"].read_text() + PAGES["checking.md"].read_text()
    names = [*moecomm.__all__, *quant.__all__, *ranks.__all__]
    names += [flag for command in ("run", "plan", "check", "matmul") for flag in flags_of(command)]
    assert [name for name in names if not re.search(rf"`{name}[` ]", text)] == []


def test_the_api_reference_is_fresh():
    page = PAGES["api.md"].read_text(encoding="utf-8")
    assert page == api_reference.page(), "run python -m scripts.api_reference"


def test_everything_in_the_api_reference_has_a_docstring():
    assert api_reference.undocumented() == []


def test_the_api_reference_has_what_a_protocol_and_a_result_need():
    page = api_reference.page()
    headings = re.findall(r"^###+ (.*)", page.replace("`", ""), re.MULTILINE)
    halves = "send_dispatch", "receive_dispatch", "send_combine", "receive_combine"
    wanted = {"Mailbox.put", "Route.to", "Result.to_json", *(f"Protocol.{half}" for half in halves)}
    nested = "Traffic", "TimedTraffic", "Link", "Load", "Balance", "Topology"
    wanted |= {f"class {name}" for name in ("moecomm.Outgoing", "moecomm.Route", *nested)}
    assert wanted <= set(headings)
    assert len({heading.lower() for heading in headings}) == len(headings)  # or anchors would clash
    assert "def put(self, peer: int, half: int, outgoing: Outgoing, *, source: int | None" in page
    assert '    routing: PathLike | ArrayLike = "model",\n' in page
