import numpy as np
import pytest
import torch

from napari_softmoe.training.data.augment import recolour
from napari_softmoe.training.losses import camel2_loss, positive_count
from napari_softmoe.training.recipe import Augment


@pytest.mark.parametrize(("instances", "fraction", "count"), [(64, 0.1, 6), (5, 0.1, 1), (16, 0.125, 2), (30, 0.1, 3)])
def test_positives_are_rounded_down_but_at_least_one(instances, fraction, count):
    assert positive_count(instances, fraction) == count


def test_passing_only_the_chosen_instances_gives_the_gradient_of_the_masked_loss():
    torch.manual_seed(0)
    weight, malignant, benign = torch.randn(5, requires_grad=True), torch.randn(64, 5), torch.randn(40, 5)
    logits = malignant @ weight
    terms = torch.cat([-logits.sort().values[-6:].sigmoid().log(), -(-benign @ weight).sigmoid().log()])
    loss = camel2_loss(lambda x: x @ weight, [malignant, benign], 0.1)
    torch.testing.assert_close(torch.autograd.grad(loss, weight), torch.autograd.grad(terms.mean(), weight))


def test_the_highest_candidate_bag_is_used():
    bags = [torch.tensor([3.0, 3.0]), torch.tensor([-9.0, 4.0]), torch.tensor([1.0])]
    assert camel2_loss(torch.clone, bags, 0.1, benign_bags=0).item() == pytest.approx(np.log1p(np.exp(-4)), rel=1e-4)


def test_stain_jitter_changes_tissue_and_leaves_glass_white():
    bag = np.stack([np.full((8, 8, 3), colour, np.uint8) for colour in (255, (180, 90, 170))])
    glass, tissue = (recolour(tile, Augment(stain=0.3), np.random.default_rng(0)) for tile in bag)
    assert glass.min() == 255 and abs(tissue.astype(int) - bag[1]).max() > 3
