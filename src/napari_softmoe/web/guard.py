"""What every request passes before anything is served, and what every answer carries."""

from limits import RateLimitItemPerMinute
from limits.storage import MemoryStorage
from limits.strategies import FixedWindowRateLimiter
from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from napari_softmoe.core.errors import SoftMoEError
from napari_softmoe.grading.blind import TELL_THE_OWNER
from napari_softmoe.web.address import Address, is_loopback
from napari_softmoe.web.contents import rater_key
from napari_softmoe.web.links import Links
from napari_softmoe.web.served import ServedRound

LINK_MARK = "link-"
READS = RateLimitItemPerMinute(12_000)
WRITES = RateLimitItemPerMinute(1_200)
STRANGERS = RateLimitItemPerMinute(120)
_COOKIE = "link"
_NO_LINK = (
    "This page opens only from your own link. If that has stopped working, ask whoever runs the round for another."
)
_VIEWER_STYLE = "sha256-9xTiqzfwFaL2SGb1rmr8gysEwVVjIvqWAgmZgqFqpEE="
"""OpenSeadragon adds one style to the page."""
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; base-uri 'none'; form-action 'none'; "
    f"frame-ancestors 'none'; style-src 'self' '{_VIEWER_STYLE}'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cross-Origin-Opener-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}


class Guard:
    """Lets a request through only with a rater's link, and notes the rater in ``request.state``.

    Each rater of each round has a path and a cookie of their own, so two in one browser never grade as each other.
    """

    def __init__(self, app: ASGIApp, served: ServedRound, address: Address) -> None:
        self._app = app
        self._served = served
        self._address = address
        self._links = Links(served.store.round)
        self._rates = FixedWindowRateLimiter(MemoryStorage())

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        try:
            answer = self._own_answer(Request(scope))
        except SoftMoEError as error:
            self._served.warn(str(error))
            answer = PlainTextResponse(f"The server cannot read the study. {TELL_THE_OWNER}", 503)
        await (answer or self._app)(scope, receive, send_with_headers)

    def _own_answer(self, request: Request) -> Response | None:
        key, _, rest = request.scope["path"].removeprefix("/").partition("/")
        is_link = rest.startswith(LINK_MARK) and request.method in ("GET", "HEAD")
        if self._is_foreign(request, is_entrance=is_link or not rest):
            return PlainTextResponse("Requests from other sites are refused.", 403)
        token = rest.removeprefix(LINK_MARK) if is_link else request.cookies.get(_COOKIE, "")
        rater = self._links.rater_of(token)
        if rater is None or key != rater_key(self._served.store.round, rater):
            return PlainTextResponse(_NO_LINK, 403 if self._rates.hit(STRANGERS) else 429)
        if not self._rates.hit(WRITES if request.method == "POST" else READS, key):
            return PlainTextResponse("The server has had too many requests from you. Wait a minute.", 429)
        if is_link:
            answer = RedirectResponse("./", 303)
            # Without a path, the cookie holds for the link's own folder, wherever a proxy has put that.
            answer.set_cookie(_COOKIE, token, path=None, secure=self._address.url.startswith("https"), httponly=True)
            return answer
        request.state.rater = rater
        return None

    def _is_foreign(self, request: Request, *, is_entrance: bool) -> bool:
        """Another site may lead to the page, as a link in web mail does. It may load or send nothing."""
        headers = request.headers
        host = headers.get("host", "")
        name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
        if self._address.is_private and not is_loopback(name):
            return True
        if "origin" in headers and not self._address.is_own_origin(headers["origin"], host):
            return True
        leads_here = is_entrance and request.method == "GET" and headers.get("sec-fetch-dest") == "document"
        return headers.get("sec-fetch-site", "none") not in ("same-origin", "none") and not leads_here
