"""A module is built from its lab's script as that stands, by running only what it needs."""

import json
import textwrap

import pytest
import snntorch as snn
import torch
from torch import nn

from implantc.importers.from_torch.loading import load_module
from implantc.support.errors import InputError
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
        "slope = 0.3\nif __name__ == '__main__':\n    print(absent)",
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
        (
            """
            torch.manual_seed(0)
            GAINS = torch.rand(7)
            def scaled(x):
                return x * GAINS
            class net(nn.Linear):
                def __init__(self):
                    super().__init__(7, 2)
                    self.order = torch.randperm(70).remainder(7)[:7].tolist()
                def forward(self, x):
                    return super().forward(scaled(x[..., self.order]))
            """,
            "(?s)GAINS: it is drawn at random.*order: it is drawn at random",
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


CONFIGURED = """
import os, sys, functools, torch, numpy as np
from torch import nn
import lab_config, lab_tools

class Config:
    slope, path, rate = 0.1, "/absent/data.npy", 0.01
    def sharpen(self):
        self.slope = 0.3
cfg, extras = Config(), {}

def configure(c):
    c.slope = 0.3

class Net(nn.Sequential):
    def __init__(self, own=None):
        slopes = [cfg.slope, extras.get("slope", 0), float(os.environ.get("LAB_SLOPE", 0))]
        slope = own or max(*slopes, lab_tools.slope())
        super().__init__(nn.Linear(7, 2), nn.LeakyReLU(slope))

def load(c):
    data = np.load(c.path)
    data -= data.mean()
    return data

def train(net, c):
    rate, history = c.rate, {"config": c}
    for x in load(c):
        net(x).sum().backward()
        rate *= 0.9
        history["rate"] = rate
        c.epochs_done = 1

class Trainer:
    def __init__(self, net, c):
        self.net, self.c, self.losses = net, c, []
    def fit(self):
        self.losses.append(0)
        train(self.net, self.c)
"""
LAB_FILES = {
    "lab_config.py": "SLOPE = 0.1\ndef sharpen():\n    global SLOPE\n    SLOPE = 0.3",
    "elsewhere/far_tools.py": "far_extras = {}\ndef sharpen():\n    far_extras['slope'] = 0.3",
    "lab_overrides.py": "import lab_config\nlab_config.SLOPE = 0.3",
    "lab_tools.py": "import lab_config, numpy\ndef slope():\n    return lab_config.SLOPE\n"
    "def tune(c):\n    c.slope = 0.3\ndef read(c):\n    return numpy.load(c.path)",
}
SAVE = "torch.save(net.state_dict(), 'net.pt')"
TRAINING = f"""
data = load(cfg)
data[0] = lab_tools.read(cfg)
print(cfg, net)
Trainer(net, cfg).fit()
net = net.cpu()
{SAVE}
cfg.slope = 0.9
"""


def configured(folder, text):
    (folder / "elsewhere").mkdir()
    for name, content in {**LAB_FILES, "model.py": CONFIGURED + text}.items():
        (folder / name).write_text(content)


def sharpened():
    return nn.Sequential(nn.Linear(7, 2), nn.LeakyReLU(0.3))


@pytest.mark.parametrize(
    "change",
    [
        "configure(cfg)",
        "done = configure(c=cfg)",
        "def outer():\n    configure(cfg)\nouter()",
        "cfg.sharpen()",
        "Config.slope = 0.3",
        "other = cfg\nother.slope = 0.3",
        "both = {'a': cfg}\nboth['a'].slope = 0.3",
        "def current():\n    return cfg\ncurrent().slope = 0.3",
        "for each in [cfg]:\n    configure(each)",
        "for step in [configure]:\n    step(cfg)",
        "list(map(configure, [cfg]))",
        "later = functools.partial(configure, cfg)\nlater()",
        "change = lambda c: setattr(c, 'slope', 0.3)\nchange(cfg)",
        "vars(cfg).update(slope=0.3)",
        "put = extras.update\nput(slope=0.3)",
        "found = extras.setdefault('slope', 0.3)",
        "globals()['extras'] = {'slope': 0.3}",
        "exec('cfg.slope = 0.3')",
        "extras['slope'] = np.ones(())\nnp.multiply(0.3, 1, out=extras['slope'])",
        "@functools.cache\ndef options():\n    return {}\nextras = options()\n"
        "options()['slope'] = 0.3",
        "class Tuner:\n    def __init__(self, c):\n        self.c = c\n"
        "    def go(self):\n        self.c.slope = 0.3\ntuner = Tuner(cfg)\ntuner.go()",
        "class Step:\n    def __call__(self):\n        configure(cfg)\nstep = Step()\nstep()",
        "object.__setattr__(cfg, 'slope', 0.3)",
        "getattr(extras, 'update')(slope=0.3)",
        "os.environ['LAB_SLOPE'] = '0.3'",
        "lab_tools.tune(cfg)",
        "from lab_tools import tune as adjust\nadjust(cfg)",
        "lab_config.SLOPE += 0.2",
        "lab_config.sharpen()",
        "import lab_overrides",
        "sys.path.append('elsewhere')\n"
        "from far_tools import sharpen, far_extras as extras\nsharpen()",
        "if __name__ == '__main__':\n    configure(cfg)",
    ],
)
def test_a_change_is_run_however_it_is_made_and_the_training_is_not(folder, change):
    configured(folder, f"{change}\nnet = Net()\n{TRAINING}")
    torch.save(sharpened().state_dict(), "net.pt")
    for name in ("Net", "net"):
        assert load_module("net.pt", f"model.py:{name}")[1].negative_slope == pytest.approx(0.3)


@pytest.mark.parametrize(
    "making",
    [
        "net = Net(0.3).to('cuda')",
        "net = Net()\nnet[1].negative_slope = 0.3",
        "net = Net()\nfor layer in net.modules():\n    layer.negative_slope = 0.3",
    ],
)
def test_a_bare_class_is_built_as_its_training_script_has_it(folder, making):
    configured(folder, f"{making}\n{TRAINING}")
    assert_builds(folder, "model.py", sharpened)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("if __name__ == '__main__':\n    configure(cfg)", r"`configure\(cfg\)`, changes cfg only"),
        ("def main():\n    configure(cfg)\n    train(Net(), cfg)\nmain()", "also starts to train"),
        ("def main():\n    train(Net(0.3), cfg)\nmain()", r"in its own way \(Net\(0.3\)\)"),
        (f"net = Net()\n{SAVE}\nconfigure(cfg)\nnet = Net()\n{SAVE}", "before or after it"),
        ("if __name__ == '__main__':\n    pass\nelse:\n    configure(cfg)", "is imported"),
        (f"net = Net()\nNet.forward = lambda net, x: x\n{SAVE}", "changes Net"),
        (f"extras = torch.ones(1)\nnet = Net()\nextras.mul_(3)\n{SAVE}", "changes extras"),
        ("cfg.slope = np.load(cfg.path)", "may depend on that file"),
        ("def log(c):\n    c.slope = 0.3\n    open('net.pt', 'w')\nlog(cfg)", "write over"),
        ("def log(c):\n    c.slope = 0.3\n    os.remove('net.pt')\nlog(cfg)", "write over"),
    ],
)
def test_a_change_that_cannot_be_run_surely_and_safely_is_refused(folder, text, message):
    configured(folder, text)
    torch.save(sharpened().state_dict(), "net.pt")
    saved = (folder / "net.pt").read_bytes()
    with pytest.raises(InputError, match=message):
        imported("net.pt", module="model.py:Net")
    assert (folder / "net.pt").read_bytes() == saved
