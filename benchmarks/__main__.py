"""Run benchmarks: `python -m benchmarks [TOPIC[.CASE] ...]`, all of them by default. A missed target fails the run."""

import importlib
import importlib.metadata
import os
import subprocess
import sys
from pathlib import Path

from threadpoolctl import threadpool_info

from benchmarks import harness
from covtide.compute.device import DeviceError


def install(peer: str) -> None:
    """Install a peer by name. A case whose peer cannot be had reports that, and the rest still run."""
    if not any(importlib.metadata.distributions(name=peer)):
        subprocess.run([sys.executable, "-m", "pip", "install", "--quiet", peer], check=False)


def main(names: list[str]) -> None:
    topics = sorted(path.stem.removeprefix("bench_") for path in Path(__file__).parent.glob("bench_*.py"))
    misses = []
    for name in names or topics:
        topic, _, only = name.partition(".")
        if topic not in topics:
            sys.exit(f"There is no topic {topic!r}; choose from {', '.join(topics)}.")
        module = importlib.import_module(f"benchmarks.bench_{topic}")
        cases = [case.__name__ for case in module.CASES]
        if only and only not in cases:
            sys.exit(f"{topic} has no case {only!r}; choose from {', '.join(cases)}.")
        for peer in module.PEERS:
            install(peer)
        for case in module.CASES:
            if only in ("", case.__name__):
                print(f"\n## {topic}.{case.__name__}: {case.__doc__.splitlines()[0]}", flush=True)
                try:
                    case()
                except (ModuleNotFoundError, DeviceError) as error:
                    print(f"not measured: {error}")
                misses += [f"{topic}.{case.__name__}: {line}" for line in harness.missed]
                harness.missed.clear()
    pools = {
        f"{pool['internal_api']} {pool.get('architecture', '')} × {pool['num_threads']}" for pool in threadpool_info()
    }
    print(f"\n{os.cpu_count()} cores; {', '.join(sorted(pools))}")
    if misses:
        sys.exit("\n".join([f"\nMissed {len(misses)} of the targets:", *misses]))


if __name__ == "__main__":
    main(sys.argv[1:])
