"""The server is killed, twice, while three raters grade."""

import re
from urllib.parse import urlsplit

from made.browsers import Rater, serving
from made.rounds import records, said

RATERS = ("Ann", "Bo", "Cy")
# It grades as fast as the page lets it, round and round, and notes whatever the page calls saved.
GRADER = """() => {
  window.confirmed = [];
  const saved = document.getElementById("saved");
  new MutationObserver(() => saved.textContent.startsWith("Saved") && confirmed.push(saved.textContent))
    .observe(saved, { childList: true });
  let presses = 0;
  const press = (key) => dispatchEvent(new KeyboardEvent("keydown", { key }));
  window.grader = setInterval(() => {
    if (document.getElementById("answers").ariaBusy === "true" || saved.textContent.startsWith("Not saved")) return;
    press("120"[presses++ % 3]);
  }, 10);
}"""
WORDS = {"high": "high", "moderate": "moderate", "cannot assess": "cannot_assess"}


def confirmed(rater):
    lines = (re.fullmatch(r"Saved: case (\d), (.+)\.", line) for line in rater.page.evaluate("confirmed"))
    return [(int(line[1]), WORDS[line[2]]) for line in lines]


def go_on(raters, more):
    for rater in raters.values():
        rater.page.wait_for_function("(enough) => confirmed.length >= enough", arg=len(confirmed(rater)) + more)


def test_no_grade_is_lost_or_doubled(round_, computer):
    def check_what_was_confirmed():
        for name, rater in raters.items():
            rater.sees("notice", re.compile("no connection|not arrived"))
            shown_as_saved = confirmed(rater)
            assert said(round_, name)[: len(shown_as_saved)] == shown_as_saved

    with serving(round_.study.folder, *RATERS) as (server, links):
        raters = {name: Rater(computer(viewport={"width": 700, "height": 500}), links[name]) for name in RATERS}
        for rater in raters.values():
            rater.page.evaluate(GRADER)
        go_on(raters, 1)
        server.kill()
    check_what_was_confirmed()
    port = urlsplit(links["Ann"]).port
    with serving(round_.study.folder, port=port) as (server, _):
        go_on(raters, 5)
        server.kill()
        logged = server.stdout.read()
        progress = server.said + logged
    check_what_was_confirmed()
    with serving(round_.study.folder, port=port):
        go_on(raters, 1)
        for rater in raters.values():
            rater.page.evaluate("clearInterval(grader)")
            rater.sees("saved", "Saved")
    for name, rater in raters.items():
        assert said(round_, name) == confirmed(rater)
        assert len({record.request_id for record in records(round_, name)}) == len(confirmed(rater))
        assert f"{name} has graded 4 of 4." in progress
    assert "link-" not in logged
