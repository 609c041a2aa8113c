"""The page in a real Chromium, from a link and from a folder."""

import json
import os
from itertools import count

import numpy as np
import pytest
from made.browsers import Rater, serving
from made.rounds import LESION, MPP, records, said, with_lesion
from made.slides import GLASS
from playwright.sync_api import expect

from napari_softmoe.core.progress import Listener
from napari_softmoe.grading.session import RoundSession
from napari_softmoe.grading.store import cases_shown
from napari_softmoe.grading.submission import Grade
from napari_softmoe.grading.tally import latest_grades
from napari_softmoe.workflows.browser import export_round

SCRIPT = "<script>alert(1)</script><img src=x onerror=alert(2)>"
ABOVE_THE_LEGEND = 550
BOTH = pytest.mark.parametrize("way", ["link", "folder"])


@pytest.fixture(scope="module")
def round_(copy_round):
    return copy_round()


@pytest.fixture(scope="module")
def unused_links(round_):
    with serving(round_.study.folder, *(f"R&D {number}" for number in range(24))) as (_, links):
        yield links


@pytest.fixture
def link(unused_links):
    """A rater who has not begun, and their link."""
    return unused_links.popitem()


@pytest.fixture(scope="module")
def folder(round_, tmp_path_factory):
    """A rater and their folder. Each test's browser starts with none of their grades."""
    out = tmp_path_factory.mktemp("export") / "for #1 & 100%"
    export_round(round_.study, None, "<b>Bo", out, listener=Listener())
    return "<b>Bo", (out / "index.html").as_uri()


@pytest.fixture
def seat(way, request):
    return request.getfixturevalue(way)


def on_the_lesion(rater, round_, name):
    number = with_lesion(round_, name)
    rater.page.click(f"#case-{number - 1}")
    rater.ready(number)
    return rater


def standing(round_, name):
    grades = {case.alias: record for case, record in latest_grades(round_) if record.rater == name}
    return [grades.get(case.alias) for case in round_.plan.order(name)]


def box_of(mask):
    """Return left, top, right and bottom of a rectangle, whatever stray pixels lie elsewhere."""
    columns, rows = (np.flatnonzero(counts > counts.max() / 2) for counts in (mask.sum(0), mask.sum(1)))
    return np.array([columns[0], rows[0], columns[-1] + 1, rows[-1] + 1])


def lesion_in(pixels):
    red, green, blue = np.moveaxis(pixels, -1, 0)
    return box_of((red < 171) & (blue > green + 40) & (red > green + 30))


@BOTH
def test_a_whole_round_reaches_the_report(way, seat, round_, visit, run, tmp_path):
    name, address = seat
    rater = visit(address)
    rater.page.on("dialog", lambda dialog: dialog.accept() if dialog.type == "beforeunload" else pytest.fail("it ran"))
    rater.sees("rater", name)
    rater.comment(SCRIPT)
    rater.grade("1", then=2)
    rater.sees("saved", {"link": "Saved", "folder": "Kept in this browser"}[way] + ": case 1, high.")
    rater.press("q", "3")
    rater.sees("saved", "Why?")
    rater.grade("5", then=3)
    rater.grade("2", then=4)
    rater.grade("Control+z", then=3)
    rater.sees("saved", "case 3, not graded again")
    assert "Not saved" not in rater.text("saved")
    rater.page.reload()
    rater.ready(3)
    rater.sees("case-1", "2. Limited: staining artefact or air bubble, flagged")
    rater.grade("ArrowRight", then=4)
    rater.page.click("#answer-0")
    rater.ready(3)
    rater.press("6")
    rater.sees("notice", "All cases are graded")
    rater.page.click("#case-0")
    expect(rater.page.locator("#comment")).to_have_value(SCRIPT)
    if way == "folder":
        ran = run("grades", rater.save_file(tmp_path / "back.json"), "--study", round_.study.folder)
        assert "has graded 4 of 4" in ran.out
    assert [Grade.of(record) for record in standing(round_, name)] == [
        Grade("high", comment=SCRIPT),
        Grade("limited", "artefact", flagged=True),
        Grade("limited", "no_visible_lesion"),
        Grade("cannot_assess"),
    ]
    assert {(record.given_in, record.blinded) for record in standing(round_, name)} == {(way, True)}
    assert json.loads(standing(round_, name)[0].display)["fill"] is True
    assert rater.problems == []
    assert {asked.rpartition("/")[0][:16] for asked in rater.addresses} == {address[:16]}
    run("report", round_.study.folder)
    page = (round_.study.folder / "reports" / "report.html").read_text(encoding="utf-8")
    assert "&lt;script&gt;alert(1)" in page
    assert "<script>alert" not in page


@BOTH
def test_the_overlay_lies_on_the_lesion_at_three_zooms(seat, round_, visit):
    rater = on_the_lesion(visit(seat[1]), round_, seat[0])
    rater.page.click("#show-overview")
    lesion_um = MPP * np.subtract(LESION[2:], LESION[:2])
    rater.press("s")
    for key, power in (("F2", 5), ("F4", 20), ("F5", 40)):
        rater.press(key, "Shift+ArrowLeft" if power == 40 else "Shift")
        with_overlay = rater.pixels()
        rater.press("o")
        outlined = rater.pixels()
        rater.press("h")
        plain = rater.pixels()
        rater.press("o")
        lesion = lesion_in(plain)
        assert lesion[2:] - lesion[:2] == pytest.approx(lesion_um * power / 10, abs=2)
        assert box_of((with_overlay - outlined)[:ABOVE_THE_LEGEND, :, 1] > 60) == pytest.approx(lesion, abs=2)
        line = np.argwhere((abs(outlined - (0, 117, 42)).sum(-1) < 90)[:ABOVE_THE_LEGEND])
        assert [*line.min(0)[::-1], *line.max(0)[::-1] + 1] == pytest.approx(lesion, abs=2)


@BOTH
def test_glass_looks_like_glass_although_a_folder_has_no_tiles_of_it(seat, visit):
    rater = visit(seat[1])
    rater.press("F5")
    rater.page.click("#overview", position={"x": 30, "y": 20})
    assert rater.pixels()[200:400, 300:700].reshape(-1, 3).min(0) == pytest.approx(GLASS, abs=3)
    assert rater.problems == []


def test_side_by_side_ruler_scale_bar_and_opacity(link, round_, visit):
    rater = on_the_lesion(visit(link[1]), round_, link[0])
    rater.page.click("#show-overview")
    rater.press("v", "s", "F4")
    rater.page.mouse.move(200, 300)
    rater.page.mouse.down()
    rater.page.mouse.move(160, 350, steps=4)
    rater.page.mouse.up()
    rater.page.wait_for_timeout(1000)
    rater.press("F4")
    twin = rater.pixels("twin")
    strong = rater.pixels()
    rater.page.locator("#opacity").fill("10")
    left, top, right, bottom = lesion_in(twin)
    faint = rater.pixels()
    assert lesion_in(faint) == pytest.approx([left, top, right, bottom], abs=3)
    assert np.median((strong - faint)[top:bottom, left:right, 1]) > 60
    bar = rater.page.locator("#scale-line").bounding_box()
    assert (rater.text("scale-words"), round(bar["width"])) == ("50 µm", 100)
    rater.press("u")
    rater.page.mouse.move(600, 200)
    rater.page.mouse.down()
    rater.page.mouse.move(900, 600)
    expect(rater.page.locator("#overlay")).to_have_attribute("aria-label", "0.25 mm")


def test_a_tablet_pinches_drags_and_taps(link, round_, computer):
    name, address = link
    context = computer(viewport={"width": 820, "height": 1000}, has_touch=True, is_mobile=True, device_scale_factor=1.5)
    rater = Rater(context, address)
    first_power = rater.text("power")
    rater.page.tap("#fit")
    rater.sharp()
    assert rater.text("power") == first_power
    on_the_lesion(rater, round_, name)
    screen = context.new_cdp_session(rater.page)

    def swipe(*fingers):
        for step in range(9):
            points = [{"x": x + step * dx / 8, "y": y, "id": id_} for id_, (x, y, dx) in enumerate(fingers)]
            screen.send(
                "Input.dispatchTouchEvent", {"type": "touchMove" if step else "touchStart", "touchPoints": points}
            )
        screen.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
        rater.page.wait_for_timeout(800)

    rater.page.tap("#show-overview")
    rater.page.tap("#show-overlay")
    at_first = lesion_in(rater.pixels())
    swipe((450, 400, -50), (550, 400, 50))
    pinched = lesion_in(rater.pixels())
    assert (pinched[2] - pinched[0]) / (at_first[2] - at_first[0]) == pytest.approx(2, rel=0.15)
    swipe((500, 300, -40))
    assert lesion_in(rater.pixels())[0] < pinched[0] - 40
    for name_ in ("answer-0", "skip", "comment", "cases"):
        expect(rater.page.locator(f"#{name_}")).to_be_in_viewport(ratio=1)
    rater.page.tap("#answer-2")
    rater.sees("saved", "Saved")
    assert said(round_, name) == [(with_lesion(round_, name), "moderate")]


@BOTH
def test_rightly_empty_is_refused_on_an_outline(seat, round_, visit):
    rater = on_the_lesion(visit(seat[1]), round_, seat[0])
    rater.press("7")
    rater.sees("notice", "has an outline")
    assert rater.text("count") == "0 of 4"


def test_a_held_key_counts_once_and_no_key_counts_before_the_case_is_on_screen(link, round_, visit):
    name, address = link
    rater = visit(address)
    held = []
    rater.page.route("**/shown/*", lambda route: held.append(route))
    rater.page.keyboard.down("1")
    rater.sees("title", "Case 2")
    rater.press("2")
    while not held:
        rater.page.wait_for_timeout(20)
    assert len(cases_shown(round_.grades_folder, name)) == 1
    held[0].continue_()
    rater.ready(2)
    rater.page.wait_for_timeout(700)
    rater.page.keyboard.down("1")
    rater.press("q")
    rater.sees("saved", "Saved: case 2, flagged")
    assert said(round_, name) == [(1, "high"), (2, None)]


def test_a_comment_keeps_the_keyboard_through_a_zoom_a_drag_and_a_click(link, round_, visit):
    rater = visit(link[1])
    rater.page.click("#comment")
    rater.page.keyboard.type("1 fold, ")
    rater.page.mouse.move(400, 300)
    rater.page.mouse.wheel(0, -200)
    rater.page.mouse.down()
    rater.page.mouse.move(450, 330, steps=3)
    rater.page.mouse.up()
    rater.page.click("#fit")
    rater.page.keyboard.type("2 of ")
    rater.page.click("#opacity")
    rater.page.keyboard.type("3")
    rater.press("Enter")
    rater.sees("saved", "Saved")
    assert Grade.of(standing(round_, link[0])[0]) == Grade(None, comment="1 fold, 2 of 3")


def test_on_a_slow_line_a_reason_counts_and_the_case_stays_under_a_comment(link, round_, visit):
    name, address = link
    rater = visit(address)
    held = []

    def hold_the_first(route):
        held.append(route) if route.request.method == "POST" and not held else route.continue_()

    rater.page.route("**/grades", hold_the_first)
    rater.press("3", "5")
    while not held:
        rater.page.wait_for_timeout(20)
    rater.page.click("#comment")
    rater.page.keyboard.type("1 fold")
    held[0].continue_()
    rater.sees("saved", "Saved: case 1, limited: staining")
    rater.page.keyboard.type(", 2 tears")
    rater.press("Enter")
    rater.sees("saved", "Saved: case 1, your comment")
    assert Grade.of(standing(round_, name)[0]) == Grade("limited", "artefact", "1 fold, 2 tears")


def test_a_grade_is_not_called_saved_until_it_is_and_outlasts_a_dropped_connection(link, round_, visit):
    name, address = link
    rater = visit(address)
    rater.page.context.set_offline(True)
    rater.press("2")
    rater.sees("notice", "no connection")
    assert (rater.text("saved"), said(round_, name)) == ("Not saved yet: case 1, moderate.", [])
    rater.page.context.set_offline(False)
    rater.sees("saved", "Saved: case 1, moderate.")
    assert said(round_, name) == [(1, "moderate")]


def test_a_grade_whose_answer_was_lost_is_saved_once_after_a_reload(link, round_, visit):
    name, address = link
    rater = visit(address)
    rater.page.route("**/grades", lambda route: (route.fetch(), route.abort()))
    rater.press("2")
    rater.sees("notice", "no connection")
    rater.comment("unsent")
    rater.page.close()
    again = visit(address)
    again.sees("case-0", "1. Moderate, comment")
    expect(again.page.locator("#case-0")).not_to_contain_text("not saved")
    assert [(record.grade, record.comment) for record in records(round_, name)] == [
        ("moderate", ""),
        ("moderate", "unsent"),
    ]


def test_two_tabs_and_the_window_of_one_rater_lose_nothing(link, round_, visit):
    name, address = link
    first, second = visit(address), visit(address)
    window = RoundSession(round_, name)
    window.show(window.cases[0].alias, round_.heatmap(window.cases[0]))
    second.page.route("**/grades", lambda route: route.abort() if route.request.method == "GET" else route.continue_())
    first.grade("1", then=2)
    second.press("q")
    second.sees("case-0", "1. High, flagged")
    window.remark("from napari", False, {})
    assert Grade.of(standing(round_, name)[0]) == Grade("high", comment="from napari", flagged=True)
    assert len(records(round_, name)) == 3


def test_two_raters_in_one_browser_do_not_grade_as_each_other(unused_links, round_, visit):
    (one, first_link), (other, second_link) = unused_links.popitem(), unused_links.popitem()
    first, second = visit(first_link), visit(second_link)
    first.grade("1", then=2)
    second.grade("2", then=2)
    assert (said(round_, one), said(round_, other)) == ([(1, "high")], [(1, "moderate")])
    assert "link-" not in first.page.url


def test_tiles_that_did_not_arrive_are_fetched_again(link, visit):
    rater = visit(link[1])
    rater.page.route("**/*.jpg", lambda route: route.abort())
    rater.press("F5")
    rater.sees("notice", "has not arrived")
    rater.page.unroute("**/*.jpg")
    rater.sharp()
    assert rater.text("notice") == ""


def test_a_folder_warns_before_it_is_left_with_grades_that_are_in_no_file(folder, visit, computer, tmp_path):
    rater = visit(folder[1])
    warnings = count()
    rater.page.on("dialog", lambda dialog: (next(warnings), dialog.accept()))
    rater.grade("1", then=2)
    rater.page.reload()
    rater.ready(2)
    saved = rater.save_file(tmp_path / "first.json")
    rater.page.reload()
    assert next(warnings) == 1
    elsewhere = Rater(computer(), folder[1])
    elsewhere.page.set_input_files("#file", os.fspath(saved))
    elsewhere.ready(2)
    elsewhere.sees("case-0", "1. High")


def test_a_browser_that_stores_nothing_says_so_and_still_gives_the_file(folder, computer, tmp_path):
    context = computer()
    context.add_init_script("Storage.prototype.setItem = () => { throw new Error('full') }")
    rater = Rater(context, folder[1])
    rater.grade("1", then=2)
    rater.sees("notice", "cannot keep your grades")
    entries = json.loads(rater.save_file(tmp_path / "back.json").read_text(encoding="utf-8"))["entries"]
    assert [entry["grade"] for entry in entries] == ["high"]


def test_no_button_moves_during_a_round(link, visit):
    rater = visit(link[1])
    places = "[...document.querySelectorAll('nav button, aside button')].map((b) => b.getBoundingClientRect().toJSON())"
    before = rater.page.evaluate(places)
    for case, key in enumerate("454", 2):
        rater.grade(key, then=case)
    rater.press("3")
    rater.sees("saved", "Why?")
    assert rater.page.evaluate(places) == before
    rater.press("5")
    rater.sees("notice", "All cases")
    assert rater.page.evaluate(places) == before
