"""How often each 95% interval holds the truth, and how often a test leaves two equal models equal.

python benchmarks/intervals.py [RUNS]
"""

import sys
from itertools import product
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from made.cohorts import Design, coverage, kappa_coverage

PATIENTS = (8, 20, 100)
GRADE_SHARES = ((0.42, 0.37, 0.21), (0.8, 0.15, 0.05))


def designs(patients: int) -> list[Design]:
    balanced = [Design(patients, auc, most_slides) for auc, most_slides in product((0.7, 0.9, 0.98), (1, 4))]
    return [*balanced, Design(patients, 0.9, 4, malignant_share=0.35)]


def main(runs: int) -> None:
    for patients in PATIENTS:
        found = [coverage(design, runs, seed) for seed, design in enumerate(designs(patients))]
        shares = {name: [one[name] for one in found if name in one] for name in found[0]}
        raters = product((0.2, 0.5, 0.8, 0.95), GRADE_SHARES)
        shares["weighted_kappa"] = [kappa_coverage(patients, kappa, grades, 4 * runs) for kappa, grades in raters]
        print(f"{patients} patients, {runs} runs of each design: the lowest share, then each design's")
        for name, values in shares.items():
            print(f"  {name:15} {min(values):.3f}  ", *(f"{value:.2f}" for value in values), flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 400)
