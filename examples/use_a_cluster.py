"""Score a folder on dask workers. Put dask-jobqueue's SLURMCluster in LocalCluster's place to use a real cluster.

python examples/use_a_cluster.py SLIDES OUT [MODEL]
"""

import subprocess
import sys

from distributed import LocalCluster

if __name__ == "__main__":
    slides, out, model = [*sys.argv[1:], "starter"][:3]
    with LocalCluster(n_workers=2, threads_per_worker=1, dashboard_address=None) as cluster:
        arguments = ["score", slides, "--out", out, "--model", model, "--scheduler", cluster.scheduler_address]
        subprocess.run([sys.executable, "-m", "napari_softmoe", *arguments], check=True)
