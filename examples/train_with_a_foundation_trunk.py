"""Train a linear head on a frozen foundation model, and evaluate it.

python examples/train_with_a_foundation_trunk.py STUDY TRUNK [STEPS]

TRUNK is a hub id, such as facebook/dinov2-small, or a folder.
"""

import json
import subprocess
import sys
from pathlib import Path

study, trunk, steps = [*sys.argv[1:], "2000"][:3]
for arguments in (
    ["train", study, "--recipe", "linear", "--trunk", trunk, "--steps", steps, "--name", "foundation"],
    ["score", study, "--model", "foundation"],
    ["report", study],
):
    subprocess.run([sys.executable, "-m", "napari_softmoe", *arguments], check=True)

for model in json.loads(Path(study, "reports", "report.json").read_text(encoding="utf-8"))["models"]:
    print(f"{model['model']}: AUC {model['auc']} on {model['slides']} test slides")
