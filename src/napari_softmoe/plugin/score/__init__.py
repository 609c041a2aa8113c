"""Scoring the open slide: the Score and Experts widgets."""
