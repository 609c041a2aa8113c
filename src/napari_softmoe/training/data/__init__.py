"""What training learns from: examples, their labels, the tiles of each step, and the encoder's cached tokens."""
