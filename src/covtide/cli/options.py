"""The groups of options that commands share."""

import json
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, TypeAlias

from cyclopts import Group, Parameter, validators

import covtide
from covtide.cli.terminal import compile_notice
from covtide.io.options import ReadOptions
from covtide.registry import METHODS

Method: TypeAlias = Literal[tuple(METHODS)]  # type: ignore[valid-type]
Transform = Literal[
    "none", "log", "diff", "returns", "log-returns", "anomalies", "detrend", "standardize", "normal-scores"
]
POSITIVE = validators.Number(gt=0)
Flag = Annotated[bool, Parameter(negative=(), show_default=False)]
Confounds = Annotated[tuple[str, ...], Parameter(alias="--confounds")]


@Parameter(name="*", group=Group("Output", sort_key=0))
@dataclass(frozen=True, kw_only=True)
class Output:
    """What to write.

    Parameters
    ----------
    out
        The folder for the results; by default NAME-COMMAND, such as prices-fit.
    report
        Write report.html, which takes a further fit and some drawing.
    """

    out: Path | None = None
    report: bool = True


@Parameter(name="*", group=Group("Reading", sort_key=2))
@dataclass(frozen=True, kw_only=True)
class Reading(ReadOptions):
    """How to read and transform the file.

    Parameters
    ----------
    transform
        What to take of the values first; repeat it to apply several in order. Without it, columns that look like
        prices or random walks are refused.
    period
        The number of rows in a cycle, for anomalies of rows without dates.
    independent
        The rows are exchangeable samples or ensemble members, not times.
    group_means
        Give each run of --groups its own mean.
    """

    transform: tuple[Transform, ...] = ()
    period: int | None = None
    independent: Flag = False
    group_means: bool = True


@Parameter(name="*", group=Group("Estimator", sort_key=1))
@dataclass(frozen=True, kw_only=True)
class Model:
    """Which estimator to fit. Whatever is left out is chosen by cross-validation over blocks of time.

    Parameters
    ----------
    method
        The family of estimators. Alone, --alpha picks glasso, --threshold picks threshold and --width picks taper.
    alpha
        The penalty of glasso, clime, cholesky or neighborhood.
    threshold
        The correlation below which threshold sets an entry to zero.
    width
        The reach of taper: in kilometres given latitudes and longitudes, or else in the units of the coordinates.
    coords
        A table of each variable's name and place (latitude and longitude, or other coordinates).
    loss
        The loss that cross-validation minimises.
    set
        Any other parameter of the estimator, as NAME=VALUE, such as rule=soft, robust=false or residual=glasso.
    """

    method: Method | None = None
    alpha: float | None = None
    threshold: float | None = None
    width: float | None = None
    coords: Path | None = None
    loss: Literal["auto", "likelihood", "frobenius", "spectral", "l1", "portfolio"] | None = None
    set: tuple[str, ...] = ()

    @property
    def named(self) -> str | None:
        """The method that the options name or imply."""
        implied = {"glasso": self.alpha, "threshold": self.threshold, "taper": self.width}
        return self.method or next((method for method, value in implied.items() if value is not None), None)

    def estimator(self, method: str, independent: bool = False, places: dict[str, Any] | None = None) -> Any:
        """Return the unfitted estimator. An option that it has no use for is an error."""
        estimator = METHODS[method].estimator()
        given = {"alpha": self.alpha, "threshold": self.threshold, "width": self.width, "loss": self.loss}
        settings = {name: value for name, value in given.items() if value is not None} | (places or {})
        known = estimator.get_params()
        if unused := [name for name in settings if name not in known]:
            raise ValueError(f"The method {method} has no use for --{unused[0]}. Leave it out, or change --method.")
        for name, equals, text in (pair.partition("=") for pair in self.set):
            if not equals or name not in known:
                raise ValueError(f"--set takes NAME=VALUE, where for {method} NAME is one of {', '.join(known)}.")
            if name == "candidates":
                settings[name] = [_nested(part) for part in text.split(",")]
            else:
                settings[name] = _nested(text) if name == "residual" else literal(text)
        if independent and "independent" in known:
            settings["independent"] = True
        return estimator.set_params(**settings)


def _nested(method: str) -> Any:
    """Return the estimator that another one is to hold."""
    usable = [name for name in METHODS if not METHODS[name].graph_only]
    if method not in usable:
        raise ValueError(f"--set names the method {method!r}; choose from {', '.join(usable)}.")
    return METHODS[method].estimator()


def literal(text: str) -> Any:
    """Return the number, truth value or None that text spells, or else the text."""
    try:
        return json.loads({"none": "null", "inf": "Infinity"}.get(text.lower(), text.lower()))
    except ValueError:
        return text


@Parameter(name="*", group=Group("Machine", sort_key=3))
@dataclass(frozen=True, kw_only=True)
class Machine:
    """Where the work runs.

    Parameters
    ----------
    device
        cuda needs an NVIDIA GPU and the cuda extra.
    scheduler
        The address of a running Dask scheduler; needs the dask extra.
    threads
        How many cores to use; all by default.
    memory_limit
        Refuse work that needs more than this, such as 8GB; the machine's memory by default.
    """

    device: Literal["cpu", "cuda"] = "cpu"
    scheduler: str | None = None
    threads: int | None = None
    memory_limit: str | None = None

    @contextmanager
    def running(self) -> Iterator[None]:
        """Apply the options, with progress bars and a notice of any compiling."""
        given: dict[str, Any] = {"threads": self.threads, "memory_limit": self.memory_limit}
        settings = {name: value for name, value in given.items() if value is not None}
        with ExitStack() as stack:
            if self.scheduler is not None:
                try:
                    from distributed import Client
                except ImportError:
                    raise ImportError(
                        '--scheduler needs Dask: run pip install ".[dask]" in the source folder.'
                    ) from None
                settings["client"] = stack.enter_context(Client(self.scheduler, timeout=10, set_as_default=False))
            stack.enter_context(covtide.config(device=self.device, progress=True, **settings))
            stack.enter_context(compile_notice())
            yield


OUTPUT, READING, MODEL, MACHINE = Output(), Reading(), Model(), Machine()
