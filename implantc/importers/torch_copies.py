from implantc.importers.from_torch.copies import numbers

__all__ = ["numbers"]
