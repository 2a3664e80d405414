"""The public estimator classes: validate, call the maths, store."""
