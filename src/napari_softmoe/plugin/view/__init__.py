"""The canvas and all that is on it or beside it: layers, camera, overview and the tools for looking and painting."""
