"""Every command and snippet of the manual runs, in the order of its page, on small stand-ins."""

import itertools
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import implantc
from tests import needs
from tests.command_line import implantc_command
from tests.forecasting.conftest import sample_few_windows
from tests.manual import stand_ins
from tests.manual.pages import PAGES, ROOT, blocks

# Added to each use of a verb, so that the manual need not show options that only save time.
BRIEFLY = {
    "train": {"effort": 0.02},
    "build": {"effort": 0.02},
    "forecast": {"effort": 0.02},
    "sweep": {"effort": 0.02, "trials": 2, "seeds": 1, "workers": 1},
    "evaluate": {"effort": 0.02, "folds": 2, "seeds": 1, "workers": 1},
    "learn": {"repeats": 2},
    "loop": {"repeats": 1, "trials": 2},
}
SYSTEM_TOOLS = {"cmake": "cmake", "qemu": "qemu-system-arm", "arm-none-eabi": "arm-none-eabi-gcc"}
RUNNABLE = ("sh", "python")


@pytest.fixture(scope="session")
def users_files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stand-ins")
    stand_ins.write_all(folder)
    return folder


def run_implantc(line):
    """In this process, which saves importing torch for each line."""
    words = shlex.split(line, comments=True)[1:]
    *words, _, file = words if ">" in words else [*words, ">", os.devnull]
    briefly = [f"--{name}={value}" for name, value in BRIEFLY.get(words[0], {}).items()]
    result = implantc_command(*words, *briefly)
    assert result.status == 0, f"{line}\n{result.err}{result.out}"
    Path(file).write_text(result.out, encoding="utf-8")


def check_checkout_command(line):
    """Installing, testing and benchmarking take minutes, so only their names are checked."""
    match shlex.split(line, comments=True):
        case ["make", target]:
            assert f"\n{target}:" in (ROOT / "Makefile").read_text()
        case ["python", script, *arguments]:
            source = (ROOT / script).read_text(encoding="utf-8")
            assert all(f'"{each}"' in source for each in arguments if each.startswith("--")), line


def run_in_shell(script):
    for word, tool in SYSTEM_TOOLS.items():
        if word in script:
            needs.tool(tool)
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    subprocess.run(["bash", "-e", "-c", script], check=True, env=os.environ | {"PATH": path})


def runner(line):
    if line.startswith("implantc "):
        return run_implantc
    in_checkout = line.startswith(("make ", "pip install ", "python benchmarks/"))
    return check_checkout_command if in_checkout else run_in_shell


def run_commands(text):
    for run, lines in itertools.groupby(text.replace("\\\n", "").splitlines(), runner):
        for piece in ["\n".join(lines)] if run is run_in_shell else lines:
            run(piece)


def briefly(verb, options):
    return lambda *arguments, **own: verb(*arguments, **(own | options))


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if any(each.language in RUNNABLE for each in blocks(page))],
    ids=lambda page: page.name,
)
def test_the_examples_run(page, users_files, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(users_files, tmp_path / "work"))
    for name in BRIEFLY.keys() & dir(implantc):
        monkeypatch.setattr(implantc, name, briefly(getattr(implantc, name), BRIEFLY[name]))
    sample_few_windows(monkeypatch)
    names = {"__name__": __name__}
    for excuse, language, text in blocks(page):
        if language == "python":
            code = compile(text, page.name, "exec")
            if not excuse:
                exec(code, names)
        elif language == "sh" and not excuse:
            run_commands(text)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_no_example_hides_from_the_test_above(page):
    assert {each.language for each in blocks(page)} <= {*RUNNABLE, "text", "c", "cmake", "toml"}
    lines = page.read_text(encoding="utf-8").splitlines()
    assert not [line for line in lines if line.startswith(("    implantc ", "    python bench"))]
