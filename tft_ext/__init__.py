"""PCA and Gaussian-mixture analyzers for TensorFlow Transform.

Import `tft_ext.analyzers` and `tft_ext.mappers` for a `preprocessing_fn`, `tft_ext.beam` for plain
Beam, and `tft_ext.local` for arrays. This module itself loads neither TensorFlow nor Beam.
"""

from tft_ext.core.results import Mixture, PCAModel, PerKey
from tft_ext.storage import load, save

__all__ = ["Mixture", "PCAModel", "PerKey", "load", "save"]
