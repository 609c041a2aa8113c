"""How quickly a round answers in a browser, on slides of 100,000 px a side with fine maps.

python benchmarks/browser.py WORK [PART]

The parts are next_case, five_raters and exporting. The server, Chromium and the raters share this machine.
"""

import json
import re
import shutil
import subprocess
import sys
import time
import uuid
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from itertools import product
from pathlib import Path

import httpx
import numpy as np
import psutil
from measuring import OURS, machine, peak_mb, timed
from mosaics import scan_at_40x
from playwright.sync_api import sync_playwright
from windows import CASES, fine_heatmap, gigapixel_study, say

from napari_softmoe import Study, open_heatmap, open_study, save_heatmap
from napari_softmoe.grading.rounds import RoundOptions, draw_round, round_names
from napari_softmoe.study.intake.run import take_in

VIEWS_PER_CASE = 5
CONNECTIONS = 6
"""As many as a browser opens."""
UNTIL_SHARP = """() => { window.sharp = new Promise((resolve) => {
  const stage = document.getElementById("stage");
  addEventListener("keydown", ({ timeStamp }) => new MutationObserver(() => {
    if (stage.ariaBusy === "false") requestAnimationFrame(() => resolve(performance.now() - timeStamp));
  }).observe(stage, { attributes: true }), { once: true, capture: true });
}) }"""


def large_round(work: Path) -> Study:
    """Show each slide under four models' names, and twice. The server opens each of those 96 cases apart."""
    study = gigapixel_study(work)
    if "large" not in round_names(study):
        models = [f"m{number}" for number in range(4)]
        for entry, model in product(study.entries(), models):
            heatmap = open_heatmap(study.heatmap_path("m", entry.slide))
            save_heatmap(heatmap.with_info(model=model), study.heatmap_path(model, entry.slide))
        draw_round(study, "large", RoundOptions(models, repeats=4 * CASES))
    return study


@contextmanager
def serving(work: Path, raters: int) -> Iterator[tuple[int, list[str]]]:
    """Serve the round to new raters. Yield the server's process id and their links."""
    names = [f"--rater={uuid.uuid4().hex}" for _ in range(raters)]
    command = [*OURS, "serve", large_round(work).folder, "--round=large", "--port=0", *names]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield server.pid, [server.stdout.readline().split()[-1] for _ in range(raters)]
        finally:
            server.kill()


def next_case(work: Path) -> None:
    """Time a grade's key until the next case has all its tiles on screen, after a look of 2 s and after none."""
    for look_s in (2.0, 0.0):
        with serving(work, 1) as (_, (link,)), sync_playwright() as playwright:
            browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=["--disable-gpu"])
            page = browser.new_page(viewport={"width": 1366, "height": 768})
            page.goto(link)
            page.click("#close-help")
            waits = []
            for case in range(CASES - 1):
                page.wait_for_selector("#answers[aria-busy=false]")
                page.wait_for_timeout(1000 * look_s)
                page.evaluate(UNTIL_SHARP)
                page.keyboard.press("12"[case % 2])
                waits.append(page.evaluate("sharp") / 1000)
            say(f"From a key to the next case, sharp, after a look of {look_s:g} s", waits)


def rate(link: str, seed: int) -> list[float]:
    """Grade a dozen cases as the page does, with a new place and zoom every second. Return each tile's time."""
    rng = np.random.default_rng(seed)
    seconds = []
    client = httpx.Client(follow_redirects=True, timeout=120, trust_env=False)
    client.base_url = client.get(link).url

    def fetch_tile(address: str) -> None:
        began = time.monotonic()
        client.get(address).raise_for_status()
        seconds.append(time.monotonic() - began)

    def fetch_case(case: dict[str, str]) -> None:
        for suffix in ("js", "png"):
            client.get(f"cases/{case['alias']}.{suffix}").raise_for_status()

    cases = json.loads(re.search(r"\{.*\}", client.get("round.js").text)[0])["cases"][:CASES]
    with closing(client), ThreadPoolExecutor(CONNECTIONS) as pool:
        fetching = pool.submit(fetch_case, cases[0])
        for case, following in zip(cases, [*cases[1:], None], strict=True):
            client.post(f"shown/{case['alias']}").raise_for_status()
            fetching.result()
            for view in range(VIEWS_PER_CASE):
                level = int(rng.integers(6)) if view else 6
                across = -(-100_000 // (512 << level))
                left, top = rng.integers(across - 3, size=2)
                tiles = [f"slides/{case['alias']}/{level}/{left + x}_{top + y}.jpg" for x, y in np.ndindex(4, 3)]
                list(pool.map(fetch_tile, tiles))
                if following and not view:
                    fetching = pool.submit(fetch_case, following)
                time.sleep(rng.uniform(0.5, 1.5))
            grade = {"parts": ["grade"], "grade": "high", "reason": "", "comment": "", "flagged": False}
            about = {"request_id": uuid.uuid4().hex, "case": case["alias"], "heatmap_hash": case["heatmap_hash"]}
            how = {"time": datetime.now(UTC).isoformat(), "seconds": 1, "display": {}}
            client.post("grades", json=grade | about | how).raise_for_status()
    return seconds


def five_raters(work: Path) -> None:
    with serving(work, 5) as (pid, links), ThreadPoolExecutor(5) as pool:
        seconds = np.concatenate(list(pool.map(rate, links, range(5))))
        median, high = 1000 * np.percentile(seconds, [50, 95])
        print(f"Five raters, {len(seconds)} tiles: median {median:.0f} ms, 95% within {high:.0f} ms")
        cpu_s = sum(psutil.Process(pid).cpu_times()[:2])
        print(f"The server: peak {peak_mb(pid):.0f} MB; {1000 * cpu_s / len(seconds):.1f} ms of CPU for each tile")


def exporting(work: Path) -> None:
    """Export 16 mm² of real tissue, scanned at 40x, in a border of as much glass."""
    folder = work / "study-export"
    if not folder.exists():
        slide = scan_at_40x(work, 5, 5)
        (work / "export.csv").write_text(f"slide,label,split\n{slide.stem},malignant,test\n")
        take_in(folder, work / "export.csv", slide.parent)
        study = open_study(folder)
        heatmap = fine_heatmap(study.open_slide(slide.stem), np.random.default_rng(0), origin="imported")
        save_heatmap(heatmap, study.heatmap_path("m", slide.stem))
        draw_round(study, "r", RoundOptions(["m"]))
    shutil.rmtree(out := work / "exported", ignore_errors=True)
    command = [*OURS, "export", "round", folder, "--rater=R", "--out", out]
    print(subprocess.run([*command, "--dry-run"], capture_output=True, text=True, check=True).stdout.strip())
    seconds, megabytes = timed(*command)
    size_mb = sum(path.stat().st_size for path in out.rglob("*") if path.is_file()) / 1e6
    print(f"It took {size_mb:.1f} MB, and {seconds:.1f} s at a peak of {megabytes:.0f} MB")


if __name__ == "__main__":
    print(f"{machine()}; load {psutil.getloadavg()[0]:.1f}")
    for part in (next_case, five_raters, exporting):
        if sys.argv[2:] in ([], [part.__name__]):
            part(Path(sys.argv[1]).absolute())
