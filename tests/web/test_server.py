"""What the server gives, to whom, and what it refuses."""

import io
import json
import re
import shutil
import socket
import ssl
import sys
from dataclasses import replace
from pathlib import Path

import httpx
import pytest
from limits import RateLimitItemPerDay
from made.browsers import serving
from made.rounds import SECRETS, cases_in, entry, records
from PIL import Image
from starlette.testclient import TestClient

from napari_softmoe import SoftMoEError
from napari_softmoe.core.progress import Listener
from napari_softmoe.grading.rounds import RoundOptions, draw_round
from napari_softmoe.web import guard
from napari_softmoe.web.address import Address
from napari_softmoe.web.certificates import own_certificate
from napari_softmoe.web.contents import rater_key
from napari_softmoe.web.links import Links
from napari_softmoe.web.served import ServedRound
from napari_softmoe.web.server import make_app

TILE = "slides/C001/0/0_0.jpg"
EVERYTHING = ("", "page/main.js", "round.js", "grades", "cases/C001.js", "cases/C001.png", TILE)
HERE = Address()


class Owner(Listener):
    def __init__(self):
        self.heard = []

    def warn(self, *messages):
        self.heard += messages


@pytest.fixture
def owner():
    return Owner()


@pytest.fixture
def client(round_, owner):
    """Return a client at a rater's own address, who has followed their link unless told not to. It uses no socket."""

    def client(rater="Ann", *, signed_in=True, address=HERE):
        app = make_app(ServedRound(round_, owner), address)
        made = TestClient(app, f"{address.url}/{rater_key(round_, rater)}/")
        if signed_in:
            assert made.get(f"link-{Links(round_).add(rater)}").status_code == 200
        return made

    return client


def first_entry(client, **changes):
    return entry(cases_in(client.get("round.js").text)[0], **changes)


def test_without_a_link_nothing_is_served(client, round_):
    sent = first_entry(client())
    stranger = client(signed_in=False)
    assert {stranger.get(address).status_code for address in (*EVERYTHING, "link-", "link-" + "0" * 40)} == {403}
    assert stranger.post("grades", json=sent).status_code == 403
    assert records(round_, "Ann") == []


def test_a_link_is_for_one_rater_and_one_round(client, round_):
    other_round = draw_round(round_.study, "other", RoundOptions(["secret-model"]))[0]
    tokens = Links(round_).add("Bo"), Links(other_round).add("Ann")
    shutil.copy(other_round.folder / "links.json", round_.folder / "kept.json")
    assert client(signed_in=False).get(f"link-{tokens[0]}").status_code == 403
    (round_.folder / "kept.json").replace(round_.folder / "links.json")
    assert client(signed_in=False).get(f"link-{tokens[1]}").status_code == 403


def test_a_link_becomes_a_cookie_and_is_stored_only_as_a_hash(client, round_):
    token = Links(round_).add("Ann")
    answer = client(signed_in=False).get(f"link-{token}", follow_redirects=False)
    assert answer.headers["set-cookie"] == f"link={token}; HttpOnly; SameSite=lax"
    stored = b"".join(path.read_bytes() for path in round_.study.folder.rglob("*") if path.is_file())
    assert token.encode() not in stored


def test_a_revoked_link_stops_at_once_and_others_go_on(client, round_, run):
    ann, bo = client("Ann"), client("Bo")
    assert "has no link for 'Anne'" in run("serve", round_.study.folder, "--revoke", "Anne", code=1).err
    run("serve", round_.study.folder, "--revoke", "ann")
    assert {ann.get(address).status_code for address in EVERYTHING} == {403}
    assert {bo.get(address).status_code for address in EVERYTHING} == {200}


@pytest.mark.parametrize(
    "headers",
    [
        {"origin": "http://127.0.0.1:1"},
        {"origin": "null"},
        {"sec-fetch-site": "cross-site"},
        {"sec-fetch-site": "same-site", "sec-fetch-dest": "document"},
        {"host": "other.invalid"},
    ],
)
def test_other_sites_can_neither_read_nor_send(client, round_, headers):
    ann = client()
    sent = first_entry(ann)
    cookie = {"cookie": f"link={ann.cookies['link']}"}
    assert ann.get("round.js", headers=headers | cookie).status_code == 403
    assert ann.post("grades", json=sent, headers=headers | cookie).status_code == 403
    assert records(round_, "Ann") == []


def test_a_link_in_web_mail_opens_the_page_and_a_frame_does_not(client, round_):
    link = f"link-{Links(round_).add('Ann')}"
    from_elsewhere = {"sec-fetch-site": "cross-site", "sec-fetch-dest": "document"}
    assert client(signed_in=False).get(link, headers=from_elsewhere).status_code == 200
    assert client(signed_in=False).get(link, headers=from_elsewhere | {"sec-fetch-dest": "iframe"}).status_code == 403


def test_no_byte_names_a_slide_a_patient_a_label_a_model_or_another_rater(client, round_):
    colleague = client("Ann secret-colleague")
    colleague.post("grades", json=first_entry(colleague, comment="secret-comment"))
    ann = client()
    answers = [ann.get(address) for address in (*EVERYTHING, "nothing", "cases/C999.js", "slides/C001/9/0_0.jpg")]
    answers += [ann.post("shown/C001"), ann.post("grades", json=first_entry(ann)), ann.post("grades", json={})]
    sent = b"".join(answer.content + str(answer.headers.raw).encode() for answer in answers).lower()
    hashes = [case.heatmap_hash for case in round_.plan.cases]
    assert [secret for secret in (*SECRETS, *hashes, str(round_.study.folder)) if secret.encode() in sent] == []
    assert not {"comment", "exif", "icc_profile"} & set(Image.open(io.BytesIO(ann.get(TILE).content)).info)


def test_the_owner_hears_what_is_wrong_and_the_rater_no_name(client, round_, owner):
    ann = client()
    sent = first_entry(ann)
    shutil.rmtree(round_.folder / "heatmaps")
    (round_.grades_folder / "Ann and secret-colleague.sqlite").write_text("damaged" * 99)
    answers = [ann.get("cases/C001.js"), ann.get(TILE), ann.post("grades", json=sent)]
    assert "its heatmap is missing" in answers[0].text
    assert [answer.status_code for answer in answers] == [200, 409, 503]
    assert not any("secret" in answer.text for answer in answers)
    assert len(owner.heard) == 2
    assert all("secret" in line for line in owner.heard)


def test_a_slide_that_is_excluded_meanwhile_is_sent_no_more(client, round_):
    ann = client()
    assert ann.get(TILE).status_code == 200
    cohort = round_.study.folder / "cohort.csv"
    slide = round_.plan.cases[0].slide
    cohort.write_text(
        "\n".join(line + "withdrawn" * line.startswith(slide) for line in cohort.read_text().splitlines())
    )
    assert ann.get(TILE).status_code == 409
    assert "C001" not in ann.get("round.js").text


@pytest.mark.parametrize(
    ("changes", "status"),
    [
        ({"grade": "excellent"}, 422),
        ({"reason": "artefact"}, 422),
        ({"comment": "x" * 2001}, 422),
        ({"time": "0001-01-01T00:00:00+05:00"}, 422),
        ({"rater": "Bo"}, 422),
        ({"comment": "x" * 40_000}, 413),
        ({"heatmap_hash": "0" * 32}, 409),
        ({"case": "C999"}, 409),
    ],
)
def test_a_bad_entry_is_refused(client, round_, changes, status):
    ann = client()
    assert ann.post("grades", json=first_entry(ann, **changes)).status_code == status
    assert records(round_, "Ann") == []


def test_the_server_itself_refuses_rightly_empty_on_an_outline(client, round_):
    ann = client()
    labels = {case.alias: case.label for case in round_.plan.cases}
    for case in cases_in(ann.get("round.js").text):
        answer = ann.post("grades", json=entry(case, grade="rightly_empty"))
        assert answer.status_code == {"benign": 200, "malignant": 409}[labels[case["alias"]]]


def test_too_many_requests_stop_their_sender_alone(client, round_, monkeypatch):
    monkeypatch.setattr(guard, "WRITES", RateLimitItemPerDay(2))
    monkeypatch.setattr(guard, "STRANGERS", RateLimitItemPerDay(1))
    ann = client()
    assert [ann.post("shown/C001").status_code for _ in range(3)] == [200, 200, 429]
    assert [ann.get("link-wrong").status_code for _ in range(2)] == [403, 429]
    bo = f"{HERE.url}/{rater_key(round_, 'Bo')}"
    ann.get(f"{bo}/link-{Links(round_).add('Bo')}")
    assert ann.post(f"{bo}/shown/C001").status_code == 200


def test_beyond_this_machine_there_is_a_certificate_or_a_proxy():
    """Only the decision is looked at: nothing listens."""
    assert Address().secured().url == "http://127.0.0.1:8765"
    assert Address("lab.invalid").secured().url == "https://lab.invalid:8765"
    assert Address("0.0.0.0").secured().url == f"https://{socket.gethostname().lower()}:8765"
    assert Address("lab.invalid", certificate=Path("ours.pem")).secured().certificate == Path("ours.pem")
    assert Address("lab.invalid", proxy="https://lab.invalid/grade/").secured().certificate is None
    with pytest.raises(SoftMoEError, match="not an encrypted address"):
        Address(proxy="http://lab.invalid")


def test_behind_a_proxy_the_cookie_is_secure_and_the_proxy_is_no_other_site(client, round_):
    ann = client(address=Address(proxy="https://lab.invalid"))
    passed_on = {"origin": "https://lab.invalid", "host": "127.0.0.1:8765", "cookie": f"link={ann.cookies['link']}"}
    assert ann.post("grades", json=first_entry(ann), headers=passed_on).status_code == 200
    assert [cookie.secure for cookie in ann.cookies.jar] == [True]


def test_a_certificate_of_our_own_is_kept_private_and_serves_tls_only(round_):
    certificate = own_certificate("127.0.0.1")
    made = certificate.read_bytes()
    assert own_certificate("127.0.0.1").read_bytes() == made
    assert sys.platform == "win32" or certificate.stat().st_mode & 0o077 == 0
    trusting = httpx.Client(
        verify=ssl.create_default_context(cafile=certificate), follow_redirects=True, trust_env=False
    )
    with serving(round_.study.folder, "Ann", options=["--certificate", certificate]) as (_, links), trusting:
        assert "Grade heatmaps" in trusting.get(links["Ann"], timeout=90).text
        with pytest.raises(httpx.TransportError):
            trusting.get(links["Ann"].replace("https", "http"), timeout=90)


def test_a_start_that_fails_says_why_and_makes_no_link(round_, run, tmp_path):
    serve = "serve", round_.study.folder
    assert "has no raters yet" in run(*serve, code=2).err
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "cannot be used" in run(*serve, "--rater=Ann", "--port", taken.getsockname()[1], code=1).err
    (tmp_path / "not.pem").write_text(json.dumps("no certificate"))
    assert re.search("not.pem.*PEM", run(*serve, "--rater=Ann", "--certificate", tmp_path / "not.pem", code=1).err)
    assert Links(round_).raters() == []


def test_five_raters_open_no_case_twice(round_, owner, monkeypatch):
    """The page fetches the next case when it shows one, and asks nothing more of it until the rater gets there."""
    opened = []
    monkeypatch.setattr(ServedRound, "_open", lambda _, case: opened.append(case.alias))
    cases = [round_.plan.cases[0].model_copy(update={"alias": f"C{number}"}) for number in range(30)]
    served = ServedRound(replace(round_, plan=round_.plan.model_copy(update={"cases": tuple(cases)})), owner)
    for turn in range(5):
        for rater in range(5) if turn % 2 else reversed(range(5)):
            served.case(f"C{6 * rater + turn}")
            served.case(f"C{6 * rater + turn + 1}")
    assert sorted(opened) == sorted(case.alias for case in cases)
