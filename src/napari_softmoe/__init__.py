"""See where a model finds cancer on a whole-slide image, and measure whether it is right.

The names here are the public Python interface. Every other module is internal. Each is imported on first use, so
that ``--help`` and napari's plugin discovery stay quick.
"""

import lazy_loader

__version__ = "0.3.0"

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
