from graphlib import TopologicalSorter

import grimp


def test_no_module_imports_itself_through_others():
    """Imports within functions and under TYPE_CHECKING count too. A failure names the cycle."""
    graph = grimp.build_graph("covtide", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    order = list(TopologicalSorter(imports).static_order())
    assert order.index("covtide.compute.settings") < order.index("covtide.compute.device")
