"""Covariances that change over time: kernel windows, their bandwidth, jumps and streams."""
