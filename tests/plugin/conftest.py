import itertools
import shutil
import subprocess

import numpy as np
import pytest
from qtpy.QtCore import QEvent, QObject, QPoint, QPointF, Qt
from qtpy.QtGui import QKeySequence, QWheelEvent
from qtpy.QtTest import QTest
from qtpy.QtWidgets import QApplication

from napari_softmoe.core.geometry import slide_to_world
from napari_softmoe.plugin.view.toolbar import toolbar_of

LEFT, RIGHT, PLAIN = Qt.MouseButton.LeftButton, Qt.MouseButton.RightButton, Qt.KeyboardModifier.NoModifier
LAST_KEY = "F12"
QT_NAMES = {"bracketright": "]", "plus": "+", "minus": "-", "BackSpace": "Backspace", "Next": "PgDown", "Prior": "PgUp"}


class LastKey(QObject):
    """X delivers keys in order, so once a key that does nothing has come up, all before it have been handled."""

    count = 0

    def eventFilter(self, window, event):
        if event.type() == QEvent.Type.KeyRelease and hasattr(event, "key") and event.key() == Qt.Key.Key_F12:
            self.count += 1
        return False


class User:
    """Presses keys through the X server where there is one, and uses the mouse through Qt. Nothing here sleeps."""

    def __init__(self, qtbot):
        self._qtbot = qtbot

    def wait(self, condition, seconds=120):
        self._qtbot.waitUntil(lambda: bool(condition()), timeout=seconds * 1000)

    def face(self, window):
        self._qtbot.waitExposed(window)
        self.wait(lambda: window.activateWindow() or window.isActiveWindow())

    def xdotool(self, *words):
        last, window = LastKey(), QApplication.activeWindow().windowHandle()
        window.installEventFilter(last)
        # The gaps only keep two keys from looking like one that is held.
        typing = subprocess.Popen(["xdotool", *words, "sleep", "0.02", "key", LAST_KEY, LAST_KEY, "sleep", "0.02"])
        self.wait(lambda: typing.poll() is not None and last.count)
        window.removeEventFilter(last)

    def press(self, *keys):
        if shutil.which("xdotool"):
            self.xdotool(*(word for key in keys for word in ("key", key, "sleep", "0.02")))
            return
        for key in keys:
            target = QApplication.focusWidget() or QApplication.activeWindow()
            QTest.keySequence(target, QKeySequence(QT_NAMES.get(key, key)))

    def click(self, widget):
        widget = getattr(widget, "native", widget)
        self.wait(lambda: widget.isEnabled() and widget.isVisible())
        QTest.mouseClick(widget, LEFT, pos=QPoint(8, widget.height() // 2))

    def click_row(self, rows, index):
        rows.scrollToItem(rows.item(index))
        QTest.mouseClick(rows.viewport(), LEFT, pos=rows.visualItemRect(rows.item(index)).center())

    def wheel(self, widget):
        """As Qt does for a real wheel, give the keyboard to a widget that asks for it."""
        if widget.focusPolicy() == Qt.FocusPolicy.WheelFocus:
            widget.setFocus(Qt.FocusReason.MouseFocusReason)
        at, no_button = QPointF(widget.rect().center()), Qt.MouseButton.NoButton
        turn = (QPoint(), QPoint(0, 120), no_button, PLAIN, Qt.ScrollPhase.NoScrollPhase, False)
        QApplication.sendEvent(widget, QWheelEvent(at, widget.mapToGlobal(at), *turn))

    def mouse(self, viewer):
        return Mouse(viewer)

    def sign_in(self, panel, name="synthetic"):
        QTest.keyClicks(panel.sign_in.name.lineEdit(), name)
        QTest.keyClick(panel.sign_in.name.lineEdit(), Qt.Key.Key_Return)

    def take_time(self, walk):
        """Let a second pass whenever the walk asks for the time, so that every answer is a considered one."""
        walk.clock = itertools.count(walk.clock() + 1).__next__


class Mouse:
    """Acts at slide positions. Its events go to the window, and Qt finds the widget, as for a real mouse."""

    def __init__(self, viewer):
        self.viewer, self.toolbar = viewer, toolbar_of(viewer)
        QApplication.processEvents()  # a bar that has just appeared moves the canvas
        self.screen = self.toolbar.canvas_widget
        self.window = self.screen.window().windowHandle()

    def at(self, x, y):
        camera = self.viewer.scene.camera
        offset = (slide_to_world((x, y), self.toolbar.active.slide.mpp) - camera.center[-2:])[::-1] * camera.zoom
        place = offset + np.array([self.screen.width(), self.screen.height()]) / 2
        return self.screen.mapTo(self.screen.window(), QPoint(*place.round().astype(int).tolist()))

    def down(self, point, button=LEFT):
        QTest.mousePress(self.window, button, PLAIN, self.at(*point))

    def move(self, *points):
        for point in points:
            QTest.mouseMove(self.window, self.at(*point))

    def up(self, point, button=LEFT):
        QTest.mouseRelease(self.window, button, PLAIN, self.at(*point))

    def drag(self, *points):
        self.down(points[0])
        self.move(*points[1:])
        self.up(points[-1])

    def click(self, *points):
        for point in points:
            self.drag(point)

    def box(self, left, top, right, bottom):
        self.drag((left, top), (right, top), (right, bottom), (left, bottom))

    def pan(self, held, pixels):
        """Drag a slide position to the right with the right button."""
        self.down(held, RIGHT)
        QTest.mouseMove(self.window, self.at(*held) + QPoint(pixels, 0))
        self.up(held, RIGHT)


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
        user.wait(lambda: widget.parent().raise_() or widget.in_view())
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
