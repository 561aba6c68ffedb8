"""The adapter that runs an aggregator as an analyzer: the only code that touches TFT."""
