"""The layers against plain loops, written from the papers' formulas."""

import math

import pytest
import torch
from torch.nn.functional import cosine_similarity, gelu

from napari_softmoe.models.soft_moe import SoftMoE
from napari_softmoe.models.sparse_moe import SparseMoE
from napari_softmoe.models.spec import Architecture, HeadShape, Preprocessing
from napari_softmoe.models.weights import build_network


def randomised(layer):
    torch.manual_seed(0)
    for weight in layer.experts.parameters():
        torch.nn.init.normal_(weight)
    return layer.double().eval()


def expert(layer, e, row):
    own = layer.experts
    return gelu(row @ own.w1[e] + own.b1[e, 0]) @ own.w2[e] + own.b2[e, 0]


@pytest.mark.parametrize("kept", [None, 2])
def test_soft_moe_follows_the_formulas_within_each_instance(kept):
    layer, batch = randomised(SoftMoE(6, 5, 3, 2, kept)), torch.randn(2, 7, 6, dtype=torch.double)
    slots = [(e, s) for e in range(3) for s in range(2)]
    for x, found in zip(batch, layer(batch), strict=True):
        weight = [
            {(e, s): torch.exp(layer.scale * cosine_similarity(row, layer.phi[:, e, s], dim=0)) for e, s in slots}
            for row in x
        ]
        mixed = {
            slot: sum(w[slot] * row for w, row in zip(weight, x, strict=True)) / sum(w[slot] for w in weight)
            for slot in slots
        }
        for w, out in zip(weight, found, strict=True):
            heaviest = sorted(range(3), key=lambda e: -(w[e, 0] + w[e, 1]))[:kept]
            used = [slot for slot in slots if slot[0] in heaviest]
            expected = sum(w[slot] * expert(layer, slot[0], mixed[slot]) for slot in used) / sum(
                w[slot] for slot in used
            )
            torch.testing.assert_close(out, expected)


def test_sparse_moe_places_first_choices_first_and_drops_the_overflow():
    layer, batch = randomised(SparseMoE(6, 5, 4)), torch.randn(2, 9, 6, dtype=torch.double) + 1
    dropped = 0
    for x, found in zip(batch, layer(batch), strict=True):
        gates, room, expected = layer.router(x).softmax(-1), [math.ceil(9 * 2 * 1.05 / 4)] * 4, torch.zeros_like(x)
        for choice in range(2):
            for token in range(9):
                e = gates[token].argsort(descending=True)[choice]
                if room[e]:
                    room[e] -= 1
                    expected[token] += gates[token, e] * expert(layer, e, x[token])
                else:
                    dropped += 1
        torch.testing.assert_close(found, expected)
    assert dropped


def test_the_balance_loss_is_higher_for_a_lopsided_router():
    layer, tokens = randomised(SparseMoE(6, 5, 4)).train(), torch.randn(2, 200, 6, dtype=torch.double)
    layer(tokens)
    balanced = layer.balance_loss
    layer(tokens + 5)
    assert layer.balance_loss > 2 * balanced > 0


@pytest.mark.parametrize(
    ("architecture", "count"),
    [
        (Architecture(), 1_890_492_421),
        (Architecture(tail=HeadShape(slots=1)), 1_889_902_597),
        (Architecture(tail=HeadShape(mlp="dense")), 303_291_394),
    ],
)
def test_the_papers_parameter_counts(architecture, count):
    with torch.device("meta"):
        network = build_network(architecture, Preprocessing(mpp=0.25))
    assert sum(weight.numel() for weight in network.parameters()) == count
