from implantc.report.figures.operations import Probe, count_operations

__all__ = ["Probe", "count_operations"]
