"""Training a model further on a lab's slides, and telling whether that made it better."""
