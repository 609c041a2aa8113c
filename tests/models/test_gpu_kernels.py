"""Which card ``auto`` takes. torch's answers are made up here: no test needs a GPU."""

import pytest
import torch

from napari_softmoe.models.engine import resolve_device

WHEEL = ["sm_75", "sm_80", "sm_90", "sm_100"]


@pytest.mark.parametrize(
    ("cards", "built_for", "chosen"),
    [
        ([(6, 1)], WHEEL, "cpu"),
        ([(7, 0)], WHEEL, "cpu"),
        ([(6, 1), (8, 9)], WHEEL, "cuda:1"),
        ([(12, 0)], WHEEL, "cpu"),
        ([(12, 0)], [*WHEEL, "compute_100"], "cuda:0"),
        ([(9, 4)], ["gfx942"], "cuda:0"),
    ],
)
def test_auto_passes_over_a_card_that_torch_has_no_kernels_for(cards, built_for, chosen, monkeypatch):
    monkeypatch.setattr("shutil.which", lambda name: name)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: len(cards))
    monkeypatch.setattr(torch.cuda, "get_device_capability", cards.__getitem__)
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: built_for)
    assert resolve_device("auto") == chosen
