"""Grading in a browser: one page, which is either served or written into a folder."""
