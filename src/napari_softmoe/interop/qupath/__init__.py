"""The bridge to QuPath: exports, and the Groovy scripts that call the command line."""
