"""The simulation studies that `covtide reproduce` runs.

In each module, `study(quick)` returns figures and tables, in the order in which `FILES` names them.
"""
