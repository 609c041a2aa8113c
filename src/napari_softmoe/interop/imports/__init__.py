"""Another tool's output as a heatmap of ours, to be viewed, graded and measured like any other."""
