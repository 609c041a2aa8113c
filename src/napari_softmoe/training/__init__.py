"""Study + recipe -> model folder."""
