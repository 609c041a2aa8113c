"""One reader for each family of formats, imported on use by `choice`."""
