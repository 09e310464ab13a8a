from implantc.report.figures.footprint import float_footprint, integer_tensors

__all__ = ["float_footprint", "integer_tensors"]
