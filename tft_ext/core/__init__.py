"""The mathematics, in NumPy and SciPy. Nothing here knows of TensorFlow or Beam."""
