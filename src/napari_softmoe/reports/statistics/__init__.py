"""The figures themselves, apart from any study or page."""
