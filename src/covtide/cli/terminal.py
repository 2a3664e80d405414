"""What the commands print."""

import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def say(text: str, error: bool = False) -> None:
    """Print text that may hold names from a file, which must not steer the terminal or exceed its encoding."""
    stream = sys.stderr if error else sys.stdout
    encoding = getattr(stream, "encoding", None) or "utf-8"
    print(_CONTROL.sub("?", text).encode(encoding, "backslashreplace").decode(encoding), file=stream, flush=True)


@contextmanager
def compile_notice() -> Iterator[None]:
    """Say so, once, if a kernel has to be compiled because it is not in Numba's cache."""
    from numba.core import event

    class Notice(event.Listener):
        given = False

        def on_start(self, compiling: event.Event) -> None:
            if not self.given:
                self.given = True
                kept = compiling.data["dispatcher"].stats.cache_path is not None
                later = (
                    "Later runs start at once." if kept else "Set NUMBA_CACHE_DIR to a writable folder to keep them."
                )
                say(f"First run: compiling the solvers for this machine. {later}", error=True)

        def on_end(self, _: event.Event) -> None:
            pass

    with event.install_listener("numba:compile", Notice()):
        yield
