"""The commands, and how they end."""

import atexit
import gc
import sys
import warnings
from collections.abc import Callable, Sequence
from functools import cache, partial
from importlib.metadata import version

from cyclopts import App, CycloptsError, Parameter

from covtide.cli.backtest import backtest
from covtide.cli.coherence import coherence
from covtide.cli.cohort import cohort
from covtide.cli.demo import demo
from covtide.cli.edges import edges
from covtide.cli.eof import eof
from covtide.cli.fill import fill
from covtide.cli.fit import fit
from covtide.cli.lags import lags
from covtide.cli.reproduce import reproduce
from covtide.cli.simulate import simulate
from covtide.cli.terminal import say
from covtide.cli.track import track
from covtide.solvers.errors import ConvergenceError

app = App(
    name="covtide",
    help="Estimate large covariance and precision matrices from time series.",
    version=lambda: version("covtide"),
    default_parameter=Parameter(negative_iterable=(), negative_none=()),
)
_COMMANDS: tuple[Callable[..., None], ...] = (
    demo,
    fit,
    fill,
    track,
    edges,
    lags,
    coherence,
    cohort,
    eof,
    backtest,
    simulate,
    reproduce,
)
for rank, command in enumerate(_COMMANDS):
    app.command(command, sort_key=rank)


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a command. Wrong input exits with status 2 and one message, and Ctrl-C with status 130."""
    atexit.register(gc.freeze)  # collecting the libraries' objects on the way out would take a third of a second
    try:
        command, bound, _ = app.parse_args(arguments, exit_on_error=False, print_error=False)
        with warnings.catch_warnings():
            say_once = cache(partial(say, error=True))
            warnings.showwarning = lambda message, *_: say_once(f"Warning: {message}")
            command(*bound.args, **bound.kwargs)
    except KeyboardInterrupt:
        say("Interrupted.", error=True)
        sys.exit(130)
    except MemoryError as error:
        from covtide.compute.memory import memory_error_message

        say(f"Error: {memory_error_message(error)}", error=True)
        sys.exit(2)
    except (CycloptsError, ValueError, OSError, ImportError, ConvergenceError) as error:
        say(f"Error: {error}", error=True)
        sys.exit(2)
