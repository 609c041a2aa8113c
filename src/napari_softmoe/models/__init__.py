"""What scores tiles. Other packages see a `Predictor`, or in training a `Network`, and never ask for its kind."""
