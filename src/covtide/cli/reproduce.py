"""`covtide reproduce`."""

from importlib import import_module
from pathlib import Path
from typing import Literal, get_args

from covtide.cli.options import MACHINE, Flag, Machine
from covtide.cli.terminal import say

Study = Literal["spatial", "spreading", "banding", "convergence", "validation"]


def reproduce(
    *, out: Path = Path("reproduction"), only: tuple[Study, ...] = (), quick: Flag = False, machine: Machine = MACHINE
) -> None:
    """Rerun the studies of Chen, Xu and Wu (2013) and Bickel (2007), and two more, as figures and tables.

    Parameters
    ----------
    out
        The folder for the figures (PNG) and tables (CSV).
    only
        Run this study and leave the others out; may be repeated.
    quick
        Use tiny samples, to see in seconds that everything runs. The numbers then mean little.
    """
    import pandas as pd

    from covtide.io.results.folders import ResultFolder
    from covtide.io.results.writing import write_table

    modules = {name: import_module(f"covtide.studies.{name}") for name in only or get_args(Study)}
    folder = ResultFolder(out, "reproduce")
    folder.check(name for module in modules.values() for name in module.FILES)
    with machine.running(), folder.writing({"studies": list(modules), "quick": quick}) as scratch:
        for number, module in enumerate(modules.values(), 1):
            say(f"{number}/{len(modules)} {module.__doc__}")
            for name, result in zip(module.FILES, module.study(quick), strict=True):
                if isinstance(result, pd.DataFrame):
                    write_table(result, scratch / name)
                else:
                    result.savefig(scratch / name)
    say(f"Wrote the figures and tables to {out}.")
