"""Progress bars."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

Reporter = Callable[[str, int, int], None]
_LOG_SECONDS = 10  # between lines written to a file


@contextmanager
def bar() -> Iterator[Reporter]:
    """Yield a reporter that draws one bar on standard error; or, into a file, writes a line now and then."""
    from rich import progress
    from rich.console import Console

    console = Console(stderr=True)
    if not console.is_terminal:
        yield _log()
        return
    columns = progress.TextColumn("{task.description}", markup=False), progress.BarColumn()
    display = progress.Progress(
        progress.SpinnerColumn(),
        *columns,
        progress.MofNCompleteColumn(),
        progress.TimeElapsedColumn(),
        console=console,
        transient=True,
        redirect_stdout=sys.stdout.isatty(),  # prints go above the bar, unless they are meant for a file
    )
    task = display.add_task("Working", total=None)

    def report(label: str, done: int, total: int) -> None:
        # A full bar would stop the clock and the spinner, and more work usually follows.
        display.update(task, description=label, completed=min(done, total - 1), total=total)

    with display:
        yield report


def _log() -> Reporter:
    last = time.monotonic()

    def report(label: str, done: int, total: int) -> None:
        nonlocal last
        if time.monotonic() - last >= _LOG_SECONDS:
            last = time.monotonic()
            print(f"{label}: {done}/{total}", file=sys.stderr, flush=True)

    return report
