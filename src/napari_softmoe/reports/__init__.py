"""From a study to statistics, figures and one HTML page."""
