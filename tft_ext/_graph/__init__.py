"""TensorFlow ops behind the analyzers and mappers. Nothing here knows of TFT or Beam."""
