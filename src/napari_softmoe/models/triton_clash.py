"""Import this before timm, which imports Triton if it can.

Triton brings its own LLVM. Once Mesa has loaded another, as it does to draw a napari window, importing Triton crashes
the process. We do not use it, and torch does without.
"""

import ctypes
import sys

if sys.platform == "linux" and hasattr(ctypes.CDLL(None), "LLVMContextCreate"):
    sys.modules.setdefault("triton", None)  # type: ignore[arg-type]  # None makes the import raise ImportError
