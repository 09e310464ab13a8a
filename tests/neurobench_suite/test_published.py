"""The built-in decoders' footprints and dense operations beside their authors' figures."""

import pytest

from implantc.decoders import DECODERS
from implantc.decoders.base import Task
from implantc.decoders.checkpoints import to_model
from implantc.ir.passes import expand_cells, remove_dead_nodes
from implantc.neurobench.published import LEADERBOARD
from implantc.recordings import synthetic_reaching
from implantc.report.figures.connections import find_connections
from implantc.report.figures.footprint import float_footprint

# Its authors ran blocks of 1,024 bins, whose padding adds a 257th keypoint. A stream has none.
PADDING_OPERATIONS = {"conv-gru": 2}
BUILT_IN = [row for row in LEADERBOARD if row.decoder]


@pytest.mark.parametrize("row", BUILT_IN, ids=lambda row: row.decoder)
@pytest.mark.parametrize("monkey", [0, 1], ids=["96 channels", "192 channels"])
def test_a_built_in_decoder_has_the_published_size(row, monkey):
    channels = 96 * (monkey + 1)
    decoder = DECODERS[row.decoder].load()(Task(channels, 2, 4.0)).eval()
    model = to_model(decoder, row.decoder, synthetic_reaching(0, 1, channels), 0)
    connections = find_connections(remove_dead_nodes(expand_cells(model.graph)), model.graph)
    dense = sum(each.dense / each.period for each in connections)
    assert dense + PADDING_OPERATIONS.get(row.decoder, 0) == row.dense[monkey]
    assert float_footprint(model, None) == row.footprint_bytes[monkey]


@pytest.mark.parametrize("row", BUILT_IN, ids=lambda row: row.decoder)
def test_a_published_mean_is_that_of_its_six_scores(row):
    assert sum(row.r2) / 6 == pytest.approx(row.mean_r2, abs=1e-4)
