import shutil
import subprocess

import pytest
from qtpy.QtCore import QPoint, Qt
from qtpy.QtGui import QKeySequence
from qtpy.QtTest import QTest
from qtpy.QtWidgets import QApplication


class User:
    """Presses keys through the X server where there is one, and drags and clicks through Qt."""

    def __init__(self, qtbot):
        self._qtbot = qtbot

    def wait(self, condition, seconds=60):
        self._qtbot.waitUntil(lambda: bool(condition()), timeout=seconds * 1000)

    def pause(self, ms=150):
        self._qtbot.wait(ms)

    def face(self, window):
        self._qtbot.waitExposed(window)
        self.wait(lambda: window.activateWindow() or window.isActiveWindow())

    def press(self, *keys, hold_ms=0):
        for key in keys:
            if shutil.which("xdotool"):
                subprocess.run(["xdotool", "keydown" if hold_ms else "key", key], check=True)
                self.pause(hold_ms)
                subprocess.run(["xdotool", "keyup", key], check=True)
            else:
                QTest.keySequence(QApplication.focusWidget() or QApplication.activeWindow(), QKeySequence(key))
            self.pause()

    def click(self, widget):
        widget = getattr(widget, "native", widget)
        self.wait(widget.isEnabled)
        QTest.mouseClick(widget, Qt.MouseButton.LeftButton)

    def drag(self, widget, *points):
        first, *rest = (QPoint(round(x), round(y)) for x, y in points)
        QTest.mousePress(widget, Qt.MouseButton.LeftButton, pos=first)
        for point in rest:
            self.pause(40)
            QTest.mouseMove(widget, point)
        self.pause(40)
        QTest.mouseRelease(widget, Qt.MouseButton.LeftButton, pos=rest[-1])
        self.pause()

    def sign_in(self, panel, name="synthetic"):
        QTest.keyClicks(panel.sign_in.name.lineEdit(), name)
        QTest.keyClick(panel.sign_in.name.lineEdit(), Qt.Key.Key_Return)


@pytest.fixture
def user(qtbot):
    return User(qtbot)


@pytest.fixture
def viewer(user):
    import napari

    viewer = napari.Viewer(show=False)
    viewer.window.resize(1360, 740)
    viewer.show()
    user.face(viewer.window._qt_window)
    yield viewer
    viewer.close()


@pytest.fixture
def dock(viewer, user):
    def dock(name):
        widget = viewer.window.add_plugin_dock_widget("napari-softmoe", name)[1]
        user.pause()
        return widget

    return dock


@pytest.fixture
def focused(user):
    """Open one of the focused windows, and close it afterwards."""
    opened = []

    def focused(make, *arguments):
        opened.append(window := make(*arguments))
        user.face(window)
        return window

    yield focused
    for window in opened:
        if window.isVisible():
            window.close()
