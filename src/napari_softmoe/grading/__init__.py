"""Blinded rounds: their cases, the store of grades, and a rater's session."""
