"""Portfolio weights and backtests."""
