"""The adapter that runs an aggregator on Beam. Nothing here knows of TensorFlow."""
