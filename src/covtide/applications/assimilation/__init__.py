"""Data assimilation by ensemble Kalman filters."""
