"""The loop against hand calculations, and the trainer's numbers against the network's own."""

import numpy as np
import pytest
import torch
from accelerate import Accelerator
from made.studies import CELL_PX, lesion_of
from made.trunks import write_trunk
from safetensors.torch import load_file
from torch import nn

from napari_softmoe.models.network import malignancy
from napari_softmoe.models.sparse_moe import SparseMoE
from napari_softmoe.progress import silent
from napari_softmoe.training.bags import SlideBags
from napari_softmoe.training.loop import Trainer
from napari_softmoe.training.objective import Validation
from napari_softmoe.training.reading import SectionReader
from napari_softmoe.training.recipe import Schedule, load_recipe
from napari_softmoe.training.slides import find_slide
from napari_softmoe.training.start import blueprint
from napari_softmoe.training.train import Material, gather_material, make_trainer, sharded_classes

SMALL = ["starter-1", "dense-vit", "sparse-moe", "linear", "resnet50"]


class OneNumber(nn.Module):
    def __init__(self):
        super().__init__()
        self.number = nn.Parameter(torch.zeros(1))

    def tail_state(self):
        return self.state_dict()


class Downhill:
    """The gradient is always 1, so each step of Adam is as long as its learning rate."""

    def __init__(self, results, keeps_last):
        self.module, self.keeps_last = nn.ModuleDict({"network": OneNumber()}), keeps_last
        self.results, self.validated = iter(results), []

    def prepare(self):
        pass

    def fetch(self, rng):
        return None

    def loss(self, model, fetched, rng):
        return model["network"].number.sum()

    def validate(self, model):
        self.validated.append(model["network"].number.item())
        return Validation(*next(self.results))


def descend(folder, results, keeps_last=False, **schedule):
    objective = Downhill(results, keeps_last)
    schedule = Schedule(steps=4, learning_rate=1, validate_every=1, **schedule)
    best = Trainer(objective.module["network"], objective, schedule, Accelerator(cpu=True), folder).run(lambda _: None)
    return objective.validated, load_file(best)["number"].item()


def test_the_learning_rate_falls_along_a_cosine(tmp_path):
    seen, _ = descend(tmp_path, [(0, 0)] * 4)
    assert -np.diff(seen, prepend=0) == pytest.approx([1, 0.853553, 0.5, 0.146447], abs=1e-5)


def test_the_running_average_is_what_gets_validated_and_kept(tmp_path):
    seen, kept = descend(tmp_path, [(0, 0)] * 4, keeps_last=True, average_steps=2)
    assert seen == pytest.approx([-1, -1.426777, -1.890165, -2.195083], abs=1e-5) and kept == seen[-1]


def test_the_best_checkpoint_has_the_highest_auc_and_then_the_lowest_loss(tmp_path):
    seen, kept = descend(tmp_path, [(0.1, 0.7), (0.5, 0.9), (0.4, 0.9), (0.45, 0.9)])
    assert kept == seen[2] and len(list(tmp_path.glob("best-*"))) == 1


def small_recipe(name, tmp_path, **changes):
    trunk = {"source": str(write_trunk(tmp_path / "trunk", resnet=name == "resnet50")), "depth": None}
    return load_recipe(
        name, {"trunk": trunk, "input": {"mpp": 2.0, "instance_px": CELL_PX, "input_px": CELL_PX}} | changes
    )


def bag_with_lesion(study, name, plan):
    left, top, right, bottom = np.array(lesion_of(int(name[1:]))) // CELL_PX
    bags = SlideBags(find_slide(study, study.entry(name), plan.preprocessing)).bags
    inside = [np.array([top <= y < bottom and left <= x < right for y, x in bag.cells]) for bag in bags]
    best = max(range(len(bags)), key=lambda index: inside[index].sum())
    return bags[best], inside[best]


@pytest.mark.parametrize("name", SMALL)
def test_each_small_recipe_learns_a_lesion_and_trains_on_the_networks_own_logits(name, trained_study, tmp_path):
    schedule = {"steps": 25, "learning_rate": 0.01, "validate_every": 25, "validation_bags": 1, "average_steps": 0}
    schedule |= {"candidate_bags": 6, "positive_fraction": 0.05, "dropout": 0}
    recipe = small_recipe(name, tmp_path, training=schedule, augment={"views": 1})
    plan = blueprint(recipe)
    whole = gather_material(trained_study, recipe, plan, silent)
    material = Material(whole.train[:2], whole.validation[:2], {})
    trainer = make_trainer(material, recipe, plan, Accelerator(cpu=True), tmp_path)
    trainer.run(lambda _: None)
    bag, in_lesion = bag_with_lesion(trained_study, "s13", plan)
    cold, cached = (trainer.objective.logits(trainer.model, bag) for _ in range(2))
    pixels = torch.from_numpy(SectionReader(plan.preprocessing).cells(bag.section, bag.cells))
    with torch.no_grad():
        direct = malignancy(trainer.network.eval()(pixels))
    assert torch.equal(cold, cached)
    torch.testing.assert_close(cold, direct, atol=0.05 * direct.std().item(), rtol=0)
    assert direct[in_lesion].min() > direct[~in_lesion].max()


def test_head_and_experts_get_a_gradient_in_mixed_precision(trained_study, tmp_path):
    recipe = small_recipe("starter-1", tmp_path, hardware={"precision": "bfloat16"})
    plan = blueprint(recipe)
    trainer = make_trainer(
        gather_material(trained_study, recipe, plan, silent), recipe, plan, Accelerator(cpu=True), tmp_path
    )
    rng = np.random.default_rng(0)
    trainer.objective.loss(trainer.model, trainer.objective.fetch(rng), rng).backward()
    network = trainer.network
    assert all(weight.grad.abs().sum() > 0 for weight in (network.head.weight, network.tail_blocks[0].mlp.experts.w1))


def test_only_classes_that_a_network_has_are_sharded():
    assert sharded_classes(load_recipe("paper")) == ["Attention", "Mlp", "SoftMoE"]
    assert sharded_classes(load_recipe("paper", {"tail": {"mlp": "dense"}})) == ["Attention", "Mlp"]


def test_a_trace_of_the_sparse_experts_names_no_device():
    with pytest.warns(Warning):
        traced = torch.jit.trace(SparseMoE(8, 8, 4).eval(), torch.zeros(1, 5, 8))
    assert 'Device = prim::Constant[value="cpu"]' not in str(traced.inlined_graph)
