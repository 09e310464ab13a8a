"""The report on one run of a build: report.json, report.html and the terminal summary.

figures, provenance -> making -> record -+-> wording, summary       the terminal
(measurements)                  (Report) +-> sections, charts, page  report.html
                                         +-> schema                  report.json, read back

`page` and `units` know nothing of decoders, so that other pages can use them too.
"""

from implantc.report.making import make_report
from implantc.report.page import Badge, Chart, Headline, Meter, Section, Table
from implantc.report.record import Report, load_report

__all__ = [
    "Badge",
    "Chart",
    "Headline",
    "Meter",
    "Report",
    "Section",
    "Table",
    "load_report",
    "make_report",
]
