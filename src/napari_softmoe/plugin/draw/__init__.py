"""Drawing regions, on a study's slides or on the open one, and comparing them with a heatmap."""
