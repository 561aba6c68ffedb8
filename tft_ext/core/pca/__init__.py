"""Covariance and principal axes: exact from sums and outer products, or by a sketch."""
