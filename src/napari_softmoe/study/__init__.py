"""The study folder: cohort, split, a model's scores, rounds and grades."""
