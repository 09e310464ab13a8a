"""Torch modules import as their authors run them, whatever the style."""

import pytest
import torch

from tests.importers.styles import STYLES
from tests.importers.support import assert_same, built, counts, imported


@pytest.mark.parametrize("style", STYLES)
def test_import_matches_the_module_as_its_lab_runs_it(style):
    module = built(STYLES[style])
    graph = imported(module, **module.options)
    with torch.no_grad():
        assert_same(graph, counts(), module.eval().usage(torch.tensor(counts())))
