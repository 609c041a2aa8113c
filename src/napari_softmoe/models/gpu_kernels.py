"""Whether the installed torch can compute on an NVIDIA card. It lists cards that are too old or too new for it."""

import re
from collections.abc import Sequence


def has_kernels(capability: tuple[int, int], built_for: Sequence[str]) -> bool:
    """Compare a card's compute capability with ``torch.cuda.get_arch_list()``.

    A binary (``sm_80``) runs on later cards of its own generation, and PTX (``compute_80``) on all later ones.
    """
    targets = [found for name in built_for if (found := re.fullmatch(r"(sm|compute)_(\d+)(\d)[a-z]?", name))]
    return not targets or any(  # a build for AMD names none
        (int(major), int(minor)) <= capability and (kind == "compute" or int(major) == capability[0])
        for kind, major, minor in (target.groups() for target in targets)
    )
