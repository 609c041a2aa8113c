"""Drawn regions in a study: the files, their editing, and an annotator's session."""
