"""Covariance in bands of frequency, and beamforming."""
