"""Other tools' files, in and out: heatmaps, feature files and QuPath."""
