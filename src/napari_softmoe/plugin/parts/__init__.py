"""What every panel is made of. Nothing here knows of slides."""
