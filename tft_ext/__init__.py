"""PCA and Gaussian-mixture analyzers for TensorFlow Transform."""
