"""The Report: its contents, and the three forms that it is shown in."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import ValidationError
from rich.console import Console

from implantc.report import wording
from implantc.report.contents import FORMAT_VERSION, Contents
from implantc.report.page import Headline, Section
from implantc.report.records import plain
from implantc.report.sections import report_page
from implantc.report.series import Series
from implantc.report.summary import print_summary
from implantc.support.arguments import verb
from implantc.support.console import results
from implantc.support.errors import InputError
from implantc.support.files import JSON_DAMAGE, atomic_folder, read_saved_json, write_text
from implantc.support.limits import small_file

JSON_NAME, HTML_NAME = "report.json", "report.html"
MAX_REPORT_BYTES = 50_000_000  # of each file


class Report(Contents):
    _series: Series | None = None
    _sections: tuple[Section, ...] = ()
    _saved_page: str = ""  # a report that was read back has its page in place of its series

    def plotting(self, series: Series) -> "Report":
        self._series = series
        return self

    def __repr__(self) -> str:
        return f"<Report on {wording.title(self)}. {wording.verdict(self).text}.>"

    __str__ = __repr__

    @property
    def outputs(self) -> np.ndarray | None:
        """The firmware's [bins, outputs] in real units. A saved report does not keep them."""
        return self._series.fixed if self._series else None

    def extend(
        self, *, sections: Sequence[Section] = (), highlights: Sequence[Headline] = (), **keys: Any
    ) -> None:
        """Add keys to report.json, sections to the page, and highlights to page and summary."""
        keys["highlights"] = [*self.highlights, *(each._asdict() for each in highlights)]
        try:
            checked = Contents.model_validate({**self, **keys})
        except ValidationError as error:
            fault = _first_fault(error)
            raise InputError(
                f"The report has its own use for that key ({fault}). Choose another."
            ) from error
        for part in ("__dict__", "model_extra", "model_fields_set"):
            getattr(self, part).update(getattr(checked, part))
        self._sections += tuple(sections)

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
        report = Report.model_validate(read_saved_json(path, FORMAT_VERSION, MAX_REPORT_BYTES))
        html = small_file(page, MAX_REPORT_BYTES).read_bytes() if page.is_file() else b""
    except JSON_DAMAGE as error:
        reason = _first_fault(error) if isinstance(error, ValidationError) else error
        raise InputError(
            f"{path} is missing or damaged ({reason}). Compile the model again."
        ) from error
    report._saved_page = html.decode(errors="replace")
    return report


def _first_fault(error: ValidationError) -> str:
    fault = error.errors()[0]
    return f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}"
