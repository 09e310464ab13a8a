"""The Report: plain data that reads as attributes or items, and its three outputs."""

import json
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import ValidationError
from rich.console import Console

from implantc.arguments import verb
from implantc.console import results
from implantc.errors import InputError
from implantc.files import (
    JSON_DAMAGE,
    atomic_folder,
    read_saved_json,
    write_text,
)
from implantc.limits import small_file
from implantc.report import wording
from implantc.report.page import Headline, Section
from implantc.report.schema import SavedReport
from implantc.report.sections import report_page
from implantc.report.series import Series
from implantc.report.summary import print_summary

FORMAT_VERSION = 1
JSON_NAME, HTML_NAME = "report.json", "report.html"
MAX_REPORT_BYTES = 50_000_000  # of each file


class Record(dict[str, Any]):
    """record.key is record["key"]."""

    def __getattr__(self, key: str) -> Any:
        if key not in self:
            raise AttributeError(f"There is no {key} here. The keys are {', '.join(self)}.")
        return self[key]

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self]


def plain(value: Any) -> Any:
    """Convert to the types of strict JSON. A number that is not finite becomes None."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping):
        return Record({str(key): plain(item) for key, item in value.items()})
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if value is None or isinstance(value, int) else str(value)


class Report(Record):
    """The keys of report.json. docs/report.md describes each."""

    def __init__(
        self, figures: Mapping[str, Any], series: Series | None, saved_page: str = ""
    ) -> None:
        """A report that is read back from a folder has its page in place of its series."""
        super().__init__(plain(figures))
        self._series, self._saved_page = series, saved_page
        self._sections: list[Section] = []

    def __repr__(self) -> str:
        return f"<Report on {wording.title(self)}. {wording.verdict(self).text}.>"

    @property
    def outputs(self) -> np.ndarray | None:
        """The firmware's [bins, outputs] in real units. A saved report does not keep them."""
        return self._series.fixed if self._series else None

    def extend(
        self, *, sections: Sequence[Section] = (), highlights: Sequence[Headline] = (), **keys: Any
    ) -> None:
        """Add keys to report.json, sections to the page, and highlights to page and summary."""
        self.update(plain(keys))
        self["highlights"] += plain([each._asdict() for each in highlights])
        self._sections += sections

    def to_json(self) -> str:
        return json.dumps(plain(self), indent=1, allow_nan=False) + "\n"

    def to_html(self) -> str:
        if self._series is None:
            return self._saved_page
        return report_page(self, self._series, self._sections)

    @verb
    def save(self, folder: str | Path) -> None:
        """Write report.json and report.html as a new folder, or in place of an earlier report's."""
        with atomic_folder(Path(folder), "report") as fresh:
            self.write(fresh)

    def write(self, folder: Path) -> None:
        """Add the two files to a folder that the caller has checked, such as a build's."""
        for name, text in ((JSON_NAME, self.to_json()), (HTML_NAME, self.to_html())):
            if text:
                write_text(Path(folder, name), text)

    def print(self, console: Console = results) -> None:
        """Show the summary on standard output."""
        print_summary(self, console)


@verb
def load_report(folder: str | Path) -> Report:
    """Read the report in a folder. Its page is optional."""
    path, page = Path(folder, JSON_NAME), Path(folder, HTML_NAME)
    try:
        figures = plain(read_saved_json(path, FORMAT_VERSION, MAX_REPORT_BYTES))
        SavedReport.model_validate(figures)
        html = small_file(page, MAX_REPORT_BYTES).read_bytes() if page.is_file() else b""
    except JSON_DAMAGE as error:
        reason = _first_fault(error) if isinstance(error, ValidationError) else error
        raise InputError(
            f"{path} is missing or damaged ({reason}). Compile the model again."
        ) from error
    return Report(figures, None, html.decode(errors="replace"))


def _first_fault(error: ValidationError) -> str:
    fault = error.errors()[0]
    return f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}"
