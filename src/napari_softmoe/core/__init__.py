"""What every package stands on: errors, progress, storage, caches, geometry and tables."""
