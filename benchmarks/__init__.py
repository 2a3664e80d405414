"""Speed, memory and accuracy beside the peers. Each `bench_*.py` has `PEERS` (PyPI names) and `CASES` (functions)."""
