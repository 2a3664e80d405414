"""Filling gaps under a fitted covariance, from the same row and from neighbouring times."""
