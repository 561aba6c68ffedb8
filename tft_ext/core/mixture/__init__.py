"""Gaussian mixtures: the bounded summary, its reduction, and the fit to rows."""
