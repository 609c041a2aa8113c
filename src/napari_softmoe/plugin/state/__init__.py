"""What the widgets do, without the widgets. Nothing here needs a display."""
