"""Folders of results: written whole or not at all, and replacing nothing but an earlier result."""

import json
import math
import signal
import tempfile
import threading
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

SUMMARY = "summary.json"
# What a batch system, `kill` or a closed terminal sends. By default they end Python without any cleaning up.
_STOP_SIGNALS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]


@contextmanager
def _unwinding_on_signals() -> Iterator[None]:
    """Let the block clean up before a signal ends the process. A program's own handlers are left alone."""
    received: list[int] = []

    def unwind(number: int, _: object) -> None:
        received.append(number)
        if len(received) == 1:
            raise SystemExit(128 + number)

    on_main_thread = threading.current_thread() is threading.main_thread()
    handled = [number for number in _STOP_SIGNALS if on_main_thread and signal.getsignal(number) == signal.SIG_DFL]
    try:
        for number in handled:
            signal.signal(number, unwind)
        yield
    finally:
        for number in handled:
            signal.signal(number, signal.SIG_DFL)
        if received:
            signal.raise_signal(received[0])


@contextmanager
def staging(folder: Path) -> Iterator[Path]:
    """Yield a scratch folder inside `folder`, from which finished files can be moved into place in one step."""
    created = [parent for parent in (folder, *folder.parents) if not parent.exists()]
    with _unwinding_on_signals():
        folder.mkdir(parents=True, exist_ok=True)
        try:
            with tempfile.TemporaryDirectory(prefix=".covtide-", dir=folder) as scratch:
                yield Path(scratch)
        finally:
            with suppress(OSError):  # folders that were made for nothing; rmdir spares any that hold a file
                for parent in created:
                    parent.rmdir()


class ResultFolder:
    """A command's output folder. Its summary.json lists each file that covtide wrote there, with a checksum."""

    def __init__(self, path: Path, command: str, inputs: Iterable[Path] = ()) -> None:
        self.path, self.command = path.expanduser(), command
        self.inputs = {source.expanduser().resolve() for source in inputs}

    def check(self, names: Iterable[str]) -> None:
        """Refuse if writing these files would replace anything else. Call it before long work, too."""
        if self.path.exists() and not self.path.is_dir():
            raise FileExistsError(f"{self.path} is a file. Pass a folder to --out.")
        earlier = self._listed_files()
        for name in (SUMMARY, *names):
            target = self.path / name
            taken = target.exists() or target.is_symlink()
            if taken and not (bool(earlier) if name == SUMMARY else self._replaceable(name, earlier)):
                raise FileExistsError(
                    f"{target} would be replaced, but is an input or is not an unchanged covtide result. Move it, or "
                    "pass another folder to --out."
                )
        with staging(self.path):  # fails now if the folder cannot be written
            pass

    @contextmanager
    def writing(self, summary: dict[str, Any]) -> Iterator[Path]:
        """Yield a scratch folder. If the block ends well, its files and `summary`, as it then is, move into place."""
        with staging(self.path) as scratch:
            yield scratch
            written = {
                file.name: {"command": self.command, "crc32": _checksum(file)} for file in sorted(scratch.iterdir())
            }
            self.check(written)
            earlier = self._listed_files()
            left = {
                name: entry
                for name, entry in earlier.items()
                if name not in written and self._replaceable(name, earlier)
            }
            # What an earlier run of this command left would pass for part of this result.
            stale = [name for name, entry in left.items() if entry["command"] == self.command]
            files = written | {name: entry for name, entry in left.items() if name not in stale}
            contents = {"covtide": version("covtide"), "command": self.command, **summary, "files": files}
            text = json.dumps(_to_json(contents), indent=2, ensure_ascii=False, allow_nan=False)
            (scratch / SUMMARY).write_text(text + "\n", encoding="utf-8")
            for name in (*written, SUMMARY):
                (scratch / name).replace(self.path / name)
            for name in stale:
                (self.path / name).unlink()

    def _listed_files(self) -> dict[str, dict[str, Any]]:
        """Return the files that the folder's summary lists; none, unless covtide wrote it."""
        try:
            summary = json.loads((self.path / SUMMARY).read_bytes())
            return {
                name: {"command": entry["command"], "crc32": entry["crc32"]}
                for name, entry in summary["files"].items()
                if "covtide" in summary and Path(name).name == name
            }
        except (OSError, ValueError, LookupError, TypeError, AttributeError):
            return {}

    def _replaceable(self, name: str, earlier: dict[str, dict[str, Any]]) -> bool:
        target = self.path / name
        listed = name in earlier and target.is_file() and target.resolve() not in self.inputs
        return listed and _checksum(target) == earlier[name]["crc32"]


def _checksum(path: Path) -> str:
    total = 0
    with path.open("rb") as stream:
        while block := stream.read(1 << 22):
            total = zlib.crc32(block, total)
    return f"{total:08x}"


def _to_json(value: Any) -> Any:
    """Return a value in JSON's own types. Numbers that JSON lacks become null or text."""
    if isinstance(value, dict):
        return {str(key): _to_json(item) for key, item in value.items()}
    if hasattr(value, "tolist"):
        return _to_json(value.tolist()) if getattr(value, "size", 1) <= 1000 else f"an array of shape {value.shape}"
    if isinstance(value, list | tuple):
        return [_to_json(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else str(value)
    return value if value is None or isinstance(value, bool | int | float | str) else str(value)
