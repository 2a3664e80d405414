"""Regression of one map on patterns, under noise whose covariance is estimated."""
