"""The IR and the C of a few small models change only when a commit means them to."""

import pytest

from tests.snapshots.texts import PAGE, TARGETS, architecture_page, model_snapshots

REFRESH = "If the change is meant, run python -m tests.snapshots."


@pytest.mark.parametrize("layers", TARGETS, ids=lambda layers: layers.__name__)
def test_a_model_compiles_to_its_snapshots(layers):
    for path, text in model_snapshots(layers).items():
        assert text == path.read_text(encoding="utf-8"), f"{path.name} differs. {REFRESH}"


def test_the_architecture_page_quotes_each_stage_as_it_is():
    assert architecture_page() == PAGE.read_text(encoding="utf-8"), REFRESH
