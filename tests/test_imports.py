"""No module needs itself, even through an import inside a function or one only for types."""

import graphlib

import grimp


def test_no_import_cycle_remains():
    package = grimp.build_graph("implantc", cache_dir=None)
    imports = {name: package.find_modules_directly_imported_by(name) for name in package.modules}
    assert len(imports) > 100
    graphlib.TopologicalSorter(imports).prepare()  # its CycleError lists the modules
