"""State dicts load into the module that the user names, and nothing else is ever executed."""

import argparse
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import snntorch as snn
import torch
from torch import nn
from torch.nn.utils import prune

from implantc.support.errors import InputError
from tests.importers.support import assert_same, built, counts, imported

SCRIPT = """
import snntorch
from torch import nn

from lab_sizes import CHANNELS

class Net(nn.Sequential):
    def __init__(self, units=5):
        super().__init__(nn.Linear(CHANNELS, units), nn.Tanh(), nn.Linear(units, 2))

class Sized(Net):
    def __init__(self, units):
        super().__init__(units)

def wide():
    return Net(9)

def spiking():
    return nn.Sequential(nn.Linear(CHANNELS, 2), snntorch.Leaky(0.9, init_hidden=True))

if __name__ == "__main__":
    raise SystemExit("this would train")
"""


@pytest.fixture
def script(tmp_path):
    (tmp_path / "lab_sizes.py").write_text("CHANNELS = 7")
    (tmp_path / "net.py").write_text(SCRIPT)
    return tmp_path / "net.py"


def network(units=5):
    return built(lambda: nn.Sequential(nn.Linear(7, units), nn.Tanh(), nn.Linear(units, 2)), seed=3)


def assert_loads(path, name, module):
    assert_same(imported(path, module=name), counts(), module(torch.tensor(counts())))


@pytest.mark.parametrize(
    "checkpoint",
    [
        lambda state: state,
        lambda state: {"model_state_dict": state, "r2": np.float64(0.7), "mean": np.zeros(3)},
        lambda state: {"decoder": state, "args": argparse.Namespace(units=5)},
        lambda state: {"model": state, "folder": Path("runs"), "classes": np.array(["up"])},
        lambda state: {"run": {"best": state}, "scores": defaultdict(list, r2=[0.7])},
        lambda state: (state, {"state": {0: {"step": torch.ones(1)}}}, 12),
        lambda state: network(),
        lambda state: {"model": network(), "epoch": 3},
        lambda state: {"state_dict": {f"module.net.{k}": v for k, v in state.items()}},
    ],
)
def test_weights_are_found_wherever_a_checkpoint_keeps_them(tmp_path, script, checkpoint):
    torch.save(checkpoint(network().state_dict()), tmp_path / "net.pt")
    assert_loads(tmp_path / "net.pt", f"{script}:Net", network())


def test_a_factory_builds_the_module_for_safetensors(tmp_path, script):
    safetensors.torch.save_file(network(9).state_dict(), tmp_path / "net.safetensors")
    assert_loads(tmp_path / "net.safetensors", f"{script}:wide", network(9))


def test_saved_pruning_masks_are_applied(tmp_path, script):
    module = network()
    prune.l1_unstructured(module[0], "weight", 0.6)
    torch.save(module.state_dict(), tmp_path / "net.pt")
    assert_loads(tmp_path / "net.pt", f"{script}:Net", module)


def test_a_checkpoint_of_another_reset_mechanism_is_refused(tmp_path, script):
    trained = nn.Sequential(nn.Linear(7, 2), snn.Leaky(0.9, reset_mechanism="zero"))
    torch.save(trained.state_dict(), tmp_path / "net.pt")
    with pytest.raises(InputError, match="1: it was saved with the zero reset"):
        imported(tmp_path / "net.pt", module=f"{script}:spiking")


def test_nothing_that_a_pickle_names_is_run(tmp_path, script):
    class Marker:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    torch.save(Marker(), tmp_path / "net.pt")
    with pytest.raises(InputError, match="holds no state dict"):
        imported(tmp_path / "net.pt", module=f"{script}:Net")
    torch.save({"model": network(), "other": Marker()}, tmp_path / "net.pt")
    assert_loads(tmp_path / "net.pt", f"{script}:Net", network())
    assert not (tmp_path / "ran").exists()


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_torchscript_is_refused_by_name(tmp_path, script):
    torch.jit.script(network()).save(tmp_path / "net.pt")
    with pytest.raises(InputError, match="is a TorchScript"):
        imported(tmp_path / "net.pt", module=f"{script}:Net")


@pytest.mark.parametrize(
    ("name", "message"),
    [
        (None, "--module model.py"),
        ("{}", "defines Net, Sized. Name the class"),
        ("Net", "Give it as model.py"),
        ("{}:Net(5", "Give it as model.py"),
        ("{}:Sized(5, 6)", "takes 2 positional arguments"),
        ("absent.py:Net", "There is no file"),
        ("{}:Other", "does not define Other. It has Net, Sized, wide"),
        ("{}:Sized", r"takes \(units\).*0\.weight \[5, 7\], 2\.weight \[2, 5\]"),
        ("{}:CHANNELS", "gives int"),
        ("{}:wide", r"size mismatch for 0\.weight"),
    ],
)
def test_a_wrong_module_gets_one_clear_message(tmp_path, script, name, message):
    torch.save(network().state_dict(), tmp_path / "net.pt")
    with pytest.raises(InputError, match=message):
        imported(tmp_path / "net.pt", module=name and name.format(script))


def test_a_damaged_or_partial_file_is_refused(tmp_path, script):
    (tmp_path / "net.pt").write_text("not weights")
    with pytest.raises(InputError, match="damaged or is not"):
        imported(tmp_path / "net.pt", module=f"{script}:Net")
    torch.save(network()[:1].state_dict(), tmp_path / "net.pt")
    with pytest.raises(InputError, match=r"lacks 2\.weight"):
        imported(tmp_path / "net.pt", module=f"{script}:Net")
