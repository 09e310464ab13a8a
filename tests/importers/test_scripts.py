"""A module is built from its lab's script as that stands, by running only what it needs."""

import json
import textwrap

import pytest
import snntorch as snn
import torch
from torch import nn

from implantc.errors import InputError
from tests.importers.styles.base import stepped
from tests.importers.support import assert_same, built, counts, imported

TUTORIAL = """
import torch, a_plotting_library_that_is_absent as plt
import torch.nn as nn
import snntorch as snn

data = torch.load("/absent/session3.pt")
hidden = 5
gain = 1.0
gain *= 2

class Scale(nn.Module):
    def forward(self, data):
        return data * gain * late

class Net(nn.Sequential):
    def __init__(self, inputs=7):
        layers = [nn.Linear(inputs, hidden), Scale(), snn.Leaky(0.5, init_hidden=True)]
        super().__init__(*layers, nn.Linear(hidden, 2))

def train(net):
    for x, y in data:
        (net(x) - y).sum().backward()

late = 1.5
net = Net().to("cpu")
net.train()
train(net)
torch.save(net.state_dict(), "net.pt")
gain = 100  # for a figure
plt.show()
"""


class Triple(nn.Module):
    def forward(self, x):
        return 3 * x


def spiking():
    neurons = snn.Leaky(0.9, init_hidden=True)
    return nn.Sequential(nn.Linear(7, 5), Triple(), neurons, nn.Linear(5, 2))


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def assert_builds(folder, module, make):
    trained = built(make)
    torch.save(trained.state_dict(), "net.pt")
    saved = (folder / "net.pt").read_bytes()
    graph = imported("net.pt", module=module)
    assert_same(graph, counts(), stepped(trained, torch.tensor(counts())))
    assert (folder / "net.pt").read_bytes() == saved


@pytest.mark.parametrize("name", ["", ":Net", ":net", ":Net(inputs=hidden + 2)"])
def test_a_script_that_trains_at_its_top_level_is_neither_trained_nor_saved(folder, name):
    (folder / "train.py").write_text(TUTORIAL)
    assert_builds(folder, f"train.py{name}", spiking)


def test_a_notebook_serves_as_a_script(folder):
    cells = [{"cell_type": "markdown", "source": "# It's a decoder"}] + [
        {"cell_type": "code", "source": text.splitlines(keepends=True)}
        for text in ["!pip install snntorch\n%matplotlib inline", *TUTORIAL.split("\n\n")]
    ]
    (folder / "train.ipynb").write_text(json.dumps({"cells": cells}))
    assert_builds(folder, "train.ipynb", spiking)


@pytest.mark.parametrize(
    "settings",
    [
        "options = {'slope': 0.1}\noptions['slope'] = 0.3\nslope = options['slope']",
        "options = {}\noptions.update(slope=0.3)\nslope = options['slope']",
        "slopes = []\nfor i in range(4):\n    slopes.append(i / 10)\nslope = slopes[-1]\n"
        "for i in absent:\n    print(i)",
        "slope = 0.1\ndef configure():\n    global slope\n    slope = 0.3\nconfigure()",
        "import argparse\nparser = argparse.ArgumentParser()\n"
        "parser.add_argument('--slope', default=0.3)\nslope = parser.parse_args().slope",
        "slope = 0.3\nif __name__ == '__main__':\n    slope = absent",
        "from .lab_slopes import slope",
        "from lab_models.lab_slopes import *",
    ],
)
def test_settings_are_followed_however_the_script_makes_them(folder, settings):
    (folder / "lab_models").mkdir()
    (folder / "lab_models" / "lab_slopes.py").write_text("slope = 0.3")
    layers = "net = nn.Sequential(nn.Linear(7, 2), nn.LeakyReLU(slope))"
    (folder / "lab_models" / "net.py").write_text(f"from torch import nn\n{settings}\n{layers}")
    assert_builds(
        folder, "lab_models/net.py", lambda: nn.Sequential(nn.Linear(7, 2), nn.LeakyReLU(0.3))
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("size = len(open('absent.csv'))\nnet = nn.Linear(size, 2)", "line 3, size =.*Supply it"),
        ("import lab_absent\nnet = lab_absent.make()", "Put lab_absent.py beside it"),
        ("net = nn.Linear(7, 2", "Cannot read net.py"),
        (
            """
            def fitted(model):
                torch.optim.SGD(model.parameters()).step()
                raise SystemExit("this would save")
            net = fitted(nn.Linear(7, 2))
            """,
            "starts to train",
        ),
        (
            """
            class net(nn.Linear):
                def __init__(self):
                    super().__init__(7, 2)
                    self.mask = torch.rand(2, 7) < 0.5
                def forward(self, x):
                    return x @ (self.weight * self.mask).T + self.bias
            """,
            "mask: it is drawn at random",
        ),
    ],
)
def test_a_module_that_cannot_be_rebuilt_gets_one_clear_message(folder, text, message):
    (folder / "net.py").write_text("import torch\nfrom torch import nn\n" + textwrap.dedent(text))
    torch.save(nn.Linear(7, 2).state_dict(), "net.pt")
    with pytest.raises(InputError, match=message):
        imported("net.pt", module="net.py:net")


def test_a_script_given_as_the_model_is_not_run(folder):
    (folder / "net.py").write_text("open('ran', 'w')")
    with pytest.raises(InputError, match=r"holds no trained weights.*--module net\.py"):
        imported("net.py")
    assert not (folder / "ran").exists()
