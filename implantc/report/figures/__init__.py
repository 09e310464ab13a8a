"""The measurements behind report.json: a module for each of its keys, or for a part of one."""
