"""The report's plots. Each draws on `ax`, or on new pyplot axes, and returns the axes.

>>> import covtide as ct
>>> from matplotlib.figure import Figure
>>> rows = ct.simulate.series(ct.simulate.design("chain", 8), 200, random_state=0)
>>> ct.plot.heatmap(ct.GraphicalLasso().fit(rows), ax=Figure().subplots()).get_title()
'Correlation'
"""

from covtide.plot.curves import history, modes, returns, spectrum, validation
from covtide.plot.graphs import network
from covtide.plot.images import heatmap
from covtide.plot.maps import field, links

__all__ = ["field", "heatmap", "history", "links", "modes", "network", "returns", "spectrum", "validation"]
