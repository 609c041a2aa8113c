"""The Study widget's Web tab."""

import httpx
from made.rounds import cases_in, entry
from qtpy.QtWidgets import QApplication, QFileDialog

from napari_softmoe.grading.rounds import RoundOptions, draw_round


def test_the_owner_serves_copies_a_link_sees_progress_revokes_and_exports(dock, study, user, tmp_path, monkeypatch):
    draw_round(study, "r", RoundOptions(["toy"], cases=2))
    (widget := dock("Study")).open(study.folder)
    widget.tabs.setCurrentWidget(page := widget.browsers)
    page.serve_button.click()
    assert "has no raters yet" in page.notice.text()
    page.names.value = "Ann; Bo"
    page.port.value = 0
    page.serve_button.click()
    user.wait(lambda: "until you stop it" in page.said.text() and page.raters.count() == 2)
    page.raters.setCurrentRow(1)
    page.copy_button.click()
    with httpx.Client(follow_redirects=True, timeout=90, trust_env=False) as client:
        client.base_url = client.get(QApplication.clipboard().text()).url
        client.post("grades", json=entry(cases_in(client.get("round.js").text)[0]))
        user.wait(lambda: page.raters.item(1).text() == "Bo: 1 of 2 graded")
        page.revoke_button.click()
        assert client.get("grades").status_code == 403
    page.serve_button.click()
    assert not page.server.running
    monkeypatch.setattr(QFileDialog, "getExistingDirectory", lambda *_: str(tmp_path))
    page.export_button.click()
    user.wait(lambda: len(list(tmp_path.glob("Grading * for */index.html"))) == 2 and not widget.command.busy)
