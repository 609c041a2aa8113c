"""The web server. It has the addresses of an exported folder, and three more for grades."""

import asyncio
import gc
import os
import socket
from collections.abc import Callable
from concurrent.futures import Executor, ThreadPoolExecutor
from typing import TypeVar

import uvicorn
from pydantic import ValidationError
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, PlainTextResponse, Response
from starlette.routing import Mount, Route
from starlette.types import ASGIApp

from napari_softmoe.core.errors import SoftMoEError
from napari_softmoe.grading.blind import TELL_THE_OWNER, BlindError
from napari_softmoe.web.address import Address
from napari_softmoe.web.contents import INDEX, failed_case_script, page_files, round_script, saved_grades
from napari_softmoe.web.entries import GradeEntry
from napari_softmoe.web.guard import Guard
from napari_softmoe.web.pyramid import Tile
from napari_softmoe.web.served import ServedRound

MAX_BODY_BYTES = 32 * 1024
_MAX_CONNECTIONS = 500
_SCRIPT = "text/javascript"
# Not the system's table: on Windows it may call a script plain text, which a browser then refuses to run.
_TYPES = {".js": _SCRIPT, ".css": "text/css", ".html": "text/html", ".txt": "text/plain"}
T = TypeVar("T")


class _Endpoints:
    """Those that are not ``async`` run in Starlette's threads. Pixels have their own, so no grade waits behind them."""

    def __init__(self, served: ServedRound) -> None:
        self._served = served
        self._files = {name: (path.read_bytes(), _TYPES[path.suffix]) for name, path in page_files().items()}
        # The allocator keeps each thread's most memory, so only few threads open cases, and always the same.
        self._opening = ThreadPoolExecutor(2)
        self._reading = ThreadPoolExecutor(2 + min(os.cpu_count() or 1, 8))

    async def file(self, request: Request) -> Response:
        found = self._files.get(request.path_params["name"] or INDEX)
        if found is None:
            raise HTTPException(404)
        return Response(found[0], media_type=found[1])

    def round(self, request: Request) -> Response:
        book = self._served.book(request.state.rater)
        return Response(round_script(self._served.round, book, "link"), media_type=_SCRIPT)

    async def case(self, request: Request) -> Response:
        alias = request.path_params["alias"]
        try:
            script = await _in_thread(lambda: self._served.case(alias).script, self._opening)
        except BlindError as error:
            script = failed_case_script(alias, error)
        return Response(script, media_type=_SCRIPT)

    async def heat(self, request: Request) -> Response:
        heat = await _in_thread(lambda: self._served.case(request.path_params["alias"]).heat, self._reading)
        return Response(heat, media_type="image/png")

    async def tile(self, request: Request) -> Response:
        tile = Tile(*(request.path_params[name] for name in Tile._fields))
        jpeg = await _in_thread(lambda: self._served.case(request.path_params["alias"]).jpeg(tile), self._reading)
        if jpeg is None:
            raise HTTPException(404)
        return Response(jpeg, media_type="image/jpeg")

    def grades(self, request: Request) -> Response:
        return self._with_grades(request.state.rater)

    def shown(self, request: Request) -> Response:
        self._served.note_showing(request.state.rater, request.path_params["alias"])
        return self._with_grades(request.state.rater)

    async def submit(self, request: Request) -> Response:
        try:
            entry = GradeEntry.model_validate_json(await request.body())
        except ClientDisconnect:
            return Response(status_code=400)
        except ValidationError:
            return PlainTextResponse(f"The server did not understand this grade. {TELL_THE_OWNER}", 422)
        rater = request.state.rater
        return await _in_thread(lambda: self._with_grades(rater, outcome=self._served.submit(rater, entry)), None)

    def _with_grades(self, rater: str, **more: str) -> Response:
        grades = saved_grades(self._served.book(rater))
        self._served.tell_progress(rater)
        return JSONResponse({"grades": grades, **more})

    def failed(self, request: Request, error: Exception) -> Response:
        """Any other error may name a file. The owner hears it, and the rater only that there was one."""
        if isinstance(error, BlindError):
            return PlainTextResponse(str(error), 409)
        self._served.warn(str(error))
        return PlainTextResponse(f"The server cannot use the study's files. {TELL_THE_OWNER}", 503)


async def _in_thread(work: Callable[[], T], threads: Executor | None) -> T:
    return await asyncio.get_running_loop().run_in_executor(threads, work)


def make_app(served: ServedRound, address: Address) -> ASGIApp:
    endpoints = _Endpoints(served)
    routes = [
        Route("/round.js", endpoints.round),
        Route("/cases/{alias}.js", endpoints.case),
        Route("/cases/{alias}.png", endpoints.heat),
        Route("/slides/{alias}/{level:int}/{column:int}_{row:int}.jpg", endpoints.tile),
        Route("/grades", endpoints.grades),
        Route("/grades", endpoints.submit, methods=["POST"]),
        Route("/shown/{alias}", endpoints.shown, methods=["POST"]),
        Route("/{name:path}", endpoints.file),
    ]
    app = Starlette(
        routes=[Mount("/{rater_key}", routes=routes)],
        exception_handlers={SoftMoEError: endpoints.failed, OSError: endpoints.failed},
        max_body_size=MAX_BODY_BYTES,
    )
    return Guard(app, served, address)


def run(app: ASGIApp, address: Address, listening: socket.socket) -> None:
    """Serve until interrupted."""
    config = uvicorn.Config(
        app,
        ssl_certfile=address.certificate,
        ssl_keyfile=address.key,
        # A link's address holds its token.
        access_log=False,
        log_level="error",
        server_header=False,
        proxy_headers=False,
        lifespan="off",
        ws="none",
        limit_concurrency=_MAX_CONNECTIONS,
        timeout_graceful_shutdown=3,
    )
    gc.freeze()  # so that no collection stalls the raters to go through the imported modules
    uvicorn.Server(config).run([listening])
