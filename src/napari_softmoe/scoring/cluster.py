"""Scoring on dask.distributed.

Workers get paths and tiles, and load the model once each. They only read: the process that was started by the user
keeps the order, the locks and the checkpoints, so a lost worker costs the one bag that it held.
"""

import os
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import FIRST_COMPLETED, CancelledError, Future, wait
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import lru_cache
from typing import Any, TypeVar

from napari_softmoe.core.errors import SlideError, SoftMoEError
from napari_softmoe.core.geometry import BAG_TILES, TileIndex
from napari_softmoe.heatmaps.info import HeatmapInfo
from napari_softmoe.models.engine import accelerators, choose_engine
from napari_softmoe.models.folder import Model
from napari_softmoe.models.predictor import LookName, Predictor
from napari_softmoe.models.predictors import predictor_on
from napari_softmoe.models.spec import Pass
from napari_softmoe.scoring.pipeline import Scores, in_turn, score_batches
from napari_softmoe.scoring.run import Scorer, find_tiles
from napari_softmoe.slides.address import SlideAddress
from napari_softmoe.slides.slide import Slide, open_slide
from napari_softmoe.slides.source import Pixels
from napari_softmoe.slides.tissue import TissueTiles

T = TypeVar("T")
CONNECT_S = 30


@lru_cache(16)
def _worker_slide(address: SlideAddress, fingerprint: str, content_key: str) -> Slide:
    """``content_key`` only keeps a file that was mended from being served by its old handle."""
    slide = open_slide(address)
    if slide.fingerprint != fingerprint:
        raise SlideError(address, "is another file on a worker", "Put the slides on a disk that all machines share.")
    return slide


def _with_slide(function: Callable[..., T], slide: tuple[Any, ...], *arguments: Any) -> T:
    return function(_worker_slide(*slide), *arguments)


def _score_bag(slide: Slide, predictor: Predictor, tiles: list[TileIndex], look: LookName) -> list[Scores]:
    return list(score_batches(slide, predictor, in_turn(tiles), look))


class ClusterScorer(Scorer):
    """A `Scorer` whose reading and inference happen on dask's workers."""

    slides_at_once = 8

    def __init__(self, predictor: Predictor, client: Any) -> None:
        super().__init__(predictor)
        self._client = client
        self._executor = client.get_executor(pure=False)

    def turn(self) -> AbstractContextManager[object]:
        return nullcontext()

    @contextmanager
    def _cluster_errors(self, slide: Slide) -> Iterator[None]:
        from distributed import KilledWorker

        try:
            yield
        except KilledWorker as error:
            remedy = "Give them more memory, and run again."
            raise SlideError(slide.path, "several workers died on it", remedy) from error
        except SoftMoEError:
            raise
        except Exception as error:  # dask has several classes for it, by the moment at which the scheduler went
            if self._client.status == "running" and not isinstance(error, CancelledError | OSError):
                raise
            remedy = "Start it again, and repeat the command: it continues where it stopped."
            raise SoftMoEError("The dask cluster", "closed before the work was done", remedy) from error

    def _submit(self, function: Callable[..., T], slide: Slide, *arguments: Any) -> Future[T]:
        which = (slide.address, slide.fingerprint, slide.content_key)
        return self._executor.submit(_with_slide, function, which, *arguments)  # type: ignore[no-any-return]

    def find_tiles(self, slide: Slide, info: HeatmapInfo) -> TissueTiles:
        with self._cluster_errors(slide):
            return self._submit(find_tiles, slide, info).result()

    def overview(self, slide: Slide, downsample: float) -> tuple[Pixels, float]:
        with self._cluster_errors(slide):
            return self._submit(Slide.overview, slide, downsample).result()

    def score_tiles(self, slide: Slide, take: Callable[[int], list[TileIndex]], look: LookName) -> Generator[Scores]:
        running: set[Future[list[Scores]]] = set()
        try:
            with self._cluster_errors(slide):
                while True:
                    # Enough for one large slide to keep every worker busy, as workers come and go.
                    room = 2 * max(1, len(self._client.nthreads()))
                    while len(running) < room and (tiles := take(BAG_TILES**2)):
                        running.add(self._submit(_score_bag, slide, self.for_look(look), tiles, look))
                    if not running:
                        return
                    done, running = wait(running, return_when=FIRST_COMPLETED)
                    for future in done:
                        yield from future.result()
        finally:
            for future in running:
                future.cancel()


def _one_worker_per_gpu(count: int) -> Any:
    from distributed import Nanny, Scheduler, SpecCluster

    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    gpus = visible.split(",")[:count] if visible else [str(index) for index in range(count)]
    local = {"host": "127.0.0.1", "dashboard_address": None}
    workers = {
        gpu: {
            "cls": Nanny,
            "options": {**local, "nthreads": 1, "memory_limit": 0, "env": {"CUDA_VISIBLE_DEVICES": gpu}},
        }
        for gpu in gpus
    }
    return SpecCluster(workers, {"cls": Scheduler, "options": {**local, "port": 0, "dashboard": False}})


@contextmanager
def open_scorer(
    model: Model, device: str, exact: bool, scheduler: str | None, run_for: Pass = "close"
) -> Iterator[Scorer]:
    """Yield a scorer on the given scheduler, else on every local GPU, else in this process."""
    gpus = len(accelerators()) if scheduler is None and device in ("auto", "cuda") else 0
    if scheduler is None and gpus < 2:
        yield Scorer(predictor_on(model, choose_engine(device, exact=exact), run_for))
        return
    from distributed import Client

    with ExitStack() as stack:
        try:
            address = scheduler or stack.enter_context(_one_worker_per_gpu(gpus))
            client = stack.enter_context(Client(address, timeout=CONNECT_S, set_as_default=False))
        except (OSError, ValueError) as error:
            remedy = "Check that a dask scheduler runs there, and give its address as tcp://HOST:PORT."
            raise SoftMoEError(scheduler, f"cannot be reached ({error})", remedy) from error
        # One worker chooses for all, so that a heatmap never mixes precisions.
        engine = client.submit(choose_engine, device, exact=exact, pure=False).result()
        yield ClusterScorer(predictor_on(model, engine, run_for), client)
