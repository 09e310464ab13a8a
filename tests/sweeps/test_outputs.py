"""compare, and the page, CSV and figure that it shares with sweep."""

import json
import subprocess
import sys
from dataclasses import replace

import pytest
from matplotlib.image import imread

import implantc
from tests.command_line import refusal, succeeds
from tests.report.browser import open_page
from tests.sweeps.conftest import HOSTILE
from tests.sweeps.support import rows_in, without_figure

NAMES = ("=SUM(A1)", "<b>kalman", "@core")


@pytest.fixture(scope="module")
def builds(recording, tmp_path_factory):
    """Wiener and Kalman filters on a chip, and the Kalman filter on a bare core."""
    data, root = replace(recording, name=HOSTILE), tmp_path_factory.mktemp("builds")
    wiener, kalman = (implantc.train(data, name) for name in ("wiener", "kalman"))
    wanted = [(wiener, "stm32l476"), (replace(kalman, name="$k^$"), "stm32l476"), (kalman, "ibex")]
    made = [implantc.compile(each, data, target=target, weight_bits=16) for each, target in wanted]
    for name, build in zip(NAMES, made, strict=True):
        build.save(root / name)
    return {root / name: build for name, build in zip(NAMES, made, strict=True)}


@pytest.fixture(scope="module")
def compared(builds, tmp_path_factory):
    folder = tmp_path_factory.mktemp("compared") / "out"
    succeeds("compare", *builds, "-o", folder)
    return folder


def seen(folder, scratch):
    page = open_page(folder / "frontier.html", scratch)
    assert (page.console, page.requests, page.overflows) == ([], [], False)
    assert HOSTILE in page.text and "img" not in page.tags
    assert "Fronts of whole chips" in page.text and "Fronts of bare cores" in page.text
    titles = ["Decoder power (µW)", "Implant power (µW)", "Flash (kB)", "Latency (ms)"] * 2
    for chart, title in zip(page.charts, titles, strict=True):
        numbers = [text for text in chart["text"] if text.replace(",", "")[-1:].isdigit()]
        assert chart["marks"] >= 2 and title in chart["text"] and len(numbers) >= 4
    return page


def test_the_page_of_a_sweep_works_offline(swept, tmp_path):
    page = seen(swept[0], tmp_path)
    assert "Best within the budget: trial" in page.text
    assert {"gru", "wiener", "test", "best", "Validation R²"} <= set(page.charts[0]["text"])


def test_the_page_of_a_comparison_works_offline(compared, tmp_path):
    page = seen(compared, tmp_path)
    assert all(name in page.text for name in NAMES) and "$k^$" in page.charts[0]["text"]


def test_the_csv_gives_each_report_and_keeps_formulas_as_text(compared, builds):
    rows = rows_in(compared)
    assert [row["name"] for row in rows] == ["'=SUM(A1)", "<b>kalman", "'@core"]
    for row, build in zip(rows, builds.values(), strict=True):
        assert row["scored_on"].startswith(f"'{HOSTILE}")
        assert float(row["score"]) == build.report.accuracy.fixed
        assert float(row["implant_uw"]) == build.report.power.implant_uw
    # The core has the chip's score for less power, and both stay on a front.
    assert float(rows[2]["average_uw"]) < float(rows[1]["average_uw"])
    assert rows[1]["front_average_uw"] == rows[2]["front_average_uw"] == "True"


def test_both_commands_draw_a_figure_for_two_columns(swept, compared):
    for folder in (swept[0], compared):
        picture, pdf = imread(folder / "frontier.png"), (folder / "frontier.pdf").read_bytes()
        assert picture.shape[1] == 2130 and 0.01 < (picture[..., :3] < 0.8).mean() < 0.2
        assert b"/CIDFontType2" in pdf and b"/Type3" not in pdf


def test_builds_scored_on_other_bins_are_not_ranked_together(builds, recording):
    wiener, kalman, _ = builds.values()
    whole, other = (wiener.simulate(recording.part(0, bins)) for bins in (1600, 800))
    frontier = implantc.compare({"a": whole, "b": other, "c": kalman})
    assert [len(costs) for costs in frontier.front.values()] == [4, 4, 4]
    assert len({entry.task for entry in frontier.entries}) == 3
    assert "not all scored on the same bins" in frontier.notices[0].text


def test_compare_takes_a_sweep_and_a_report_with_no_score(swept, builds, recording, tmp_path):
    blank = next(iter(builds.values())).simulate(recording)
    blank["accuracy"] |= {"fixed": None}
    with without_figure():
        frontier = implantc.compare([swept[0], blank], tmp_path)
    assert [entry.name for entry in frontier.front] == ["out"]
    assert [row["score"] == "" for row in rows_in(tmp_path)] == [False, True]


def test_compare_refuses_what_is_not_a_build_and_never_writes_over_one(builds, tmp_path):
    first = next(iter(builds))
    assert "is not a build" in refusal("compare", first, tmp_path, "-o", tmp_path / "out")
    assert "holds a build" in refusal("compare", first, "-o", first)
    report = json.loads((first / "report.json").read_text())
    (tmp_path / "report.json").write_text(json.dumps(report | {"power": {}}))
    assert "is damaged" in refusal("compare", tmp_path, "-o", tmp_path / "out")


def test_compare_needs_neither_torch_nor_optuna():
    code = "import sys, implantc; implantc.compare; assert not {*sys.modules} & {*sys.argv}"
    assert subprocess.run([sys.executable, "-c", code, "torch", "optuna"]).returncode == 0
