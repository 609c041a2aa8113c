"""Reader, writers, sample data, layers and widgets: the only code that imports napari or Qt."""
