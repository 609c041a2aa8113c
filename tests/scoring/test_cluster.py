import subprocess
import sys

import numpy as np
from distributed import Client, LocalCluster
from made.processes import SLOW_DOWN, start, wait_for
from made.slides import section, write_tiff

from napari_softmoe import open_heatmap, score_slide


def test_a_worker_killed_mid_slide_changes_nothing(toy, tmp_path):
    slide = write_tiff(tmp_path / "s.tif", section(768, 512, lesion=(320, 160, 448, 288)))
    (tmp_path / "slow.py").write_text(SLOW_DOWN)
    with LocalCluster(n_workers=0, processes=True, host="127.0.0.1", dashboard_address=None) as cluster:
        address, logs = cluster.scheduler_address, [tmp_path / f"worker{n}.log" for n in range(2)]
        worker = [sys.executable, "-m", "distributed.cli.dask_worker", address, "--host=127.0.0.1", "--nthreads=1"]
        worker += ["--no-nanny", "--no-dashboard", f"--preload={tmp_path / 'slow.py'}"]
        with logs[0].open("w") as first, logs[1].open("w") as second:
            workers = [subprocess.Popen(worker, stdout=log, stderr=log) for log in (first, second)]
        try:
            with Client(cluster, set_as_default=False) as client:
                client.wait_for_workers(2, timeout=120)
            with start("score", slide, "--out", tmp_path, "--model", toy.folder, "--scheduler", address) as process:
                wait_for(lambda: "<tile>" in logs[0].read_text() or process.poll() is not None)
                workers[0].kill()
                said = process.communicate()[0]
        finally:
            for one in workers:
                one.kill()
                one.wait()
    assert process.returncode == 0, said
    assert all("<tile>" in log.read_text() for log in logs)
    np.testing.assert_array_equal(open_heatmap(tmp_path / "s.ome.zarr").logit, score_slide(slide, toy).logit)


def test_a_scheduler_address_that_makes_no_sense_is_named(run, toy, tmp_path):
    slide = write_tiff(tmp_path / "s.tif", section(64, 64))
    said = run("score", slide, "--out", tmp_path, "--model", toy.folder, "--scheduler", "pigeon://127.0.0.1", code=1)
    assert "pigeon://127.0.0.1: cannot be reached" in said.err
