"""Who may open a round in a browser. Only the hash of a link's token is stored."""

import hashlib
import secrets
from collections.abc import Sequence

from napari_softmoe.core.errors import StudyError
from napari_softmoe.core.storage import Record, locked, now, read_record, write_record
from napari_softmoe.grading.rounds import Round
from napari_softmoe.study.names import distinct, name_key

LINKS_FILE = "links.json"
_TOKEN_BYTES = 20
_WAIT_S = 10


class Link(Record):
    rater: str
    created: str


class LinksFile(Record):
    format_version: int = 1
    links: dict[str, Link]


class Links:
    """A round's links. Each question goes to the file, so a link that another program revokes stops at once."""

    def __init__(self, round_: Round) -> None:
        self._round = round_
        self._path = round_.folder / LINKS_FILE

    def _hashed(self, token: str) -> str:
        return hashlib.sha256(f"{self._round.key} {token}".encode(errors="replace")).hexdigest()

    def _read(self) -> dict[str, Link]:
        return read_record(LinksFile, self._path).links if self._path.exists() else {}

    def raters(self) -> list[str]:
        """List who has a link that works."""
        return distinct(link.rater for link in self._read().values())

    def rater_of(self, token: str) -> str | None:
        link = self._read().get(self._hashed(token))
        return link.rater if link else None

    def add(self, rater: str) -> str:
        """Return a new token. The rater's earlier ones go on working, since they may be grading with one."""
        token = secrets.token_hex(_TOKEN_BYTES)
        with locked(self._path, wait_s=_WAIT_S):
            links = self._read() | {self._hashed(token): Link(rater=rater, created=now())}
            write_record(self._path, LinksFile(links=links))
        return token

    def revoke(self, raters: Sequence[str]) -> None:
        """End every link of these raters. Their grades stay."""
        with locked(self._path, wait_s=_WAIT_S):
            holders = self.raters()
            for rater in raters:
                if name_key(rater) not in map(name_key, holders):
                    remedy = f"Choose from {', '.join(holders)}." if holders else "No one has one."
                    raise StudyError(f"The round {self._round.plan.name}", f"has no link for '{rater}'", remedy)
            ended = set(map(name_key, raters))
            links = {hashed: link for hashed, link in self._read().items() if name_key(link.rater) not in ended}
            write_record(self._path, LinksFile(links=links))
