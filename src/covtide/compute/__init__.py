"""Where and within what limits the work runs."""
