"""What a user would see wrong with a window: captions that are covered or cut, and buttons that have moved."""

from qtpy.QtCore import QRect
from qtpy.QtWidgets import QAbstractButton, QAbstractScrollArea, QComboBox, QLabel, QLineEdit, QTabBar, QWidget

from napari_softmoe.plugin.parts.controls import Line
from napari_softmoe.plugin.view.overlay_widget import OverlayWidget


def _place(widget, rect=None):
    rect = widget.rect() if rect is None else rect
    return QRect(widget.mapTo(widget.window(), rect.topLeft()), rect.size())


def _uncut(widget):
    """Return the part of a widget that its parents show. What can be scrolled to is not cut, but for its width."""
    seen = _place(widget)
    scrolled = False
    while parent := widget.parentWidget():
        scrolled = scrolled or isinstance(parent.parentWidget(), QAbstractScrollArea)
        room = _place(parent)
        if scrolled:
            room.setTop(seen.top())
            room.setBottom(seen.bottom())
        seen &= room
        widget = parent
    return seen


def _on_screen(widget):
    seen = _place(widget)
    while widget := widget.parentWidget():
        seen &= _place(widget)
    return seen


def _fits(widget):
    if isinstance(widget, QAbstractButton):
        return widget.fontMetrics().horizontalAdvance(widget.text()) <= widget.width() - 4
    if widget.wordWrap():
        return widget.heightForWidth(widget.width()) <= widget.height()
    slack = 0 if isinstance(widget, Line) else 2
    wide_enough = widget.fontMetrics().horizontalAdvance(widget.text()) <= widget.contentsRect().width() + slack
    return wide_enough and widget.fontMetrics().height() <= widget.height()


def spoilt_captions(*roots):
    """Name each visible label, button and tab under these widgets whose text is cut or lies under another control."""
    parts = [part for root in roots for part in root.findChildren(QWidget) if part.isVisible()]
    captions = [part for part in parts if isinstance(part, QLabel | QAbstractButton) and part.text()]
    controls = [part for part in parts if isinstance(part, QLabel | QAbstractButton | QComboBox | QLineEdit)]
    spoilt = [f"cut: {one.text()}" for one in captions if not _fits(one) or _uncut(one) != _place(one)]
    for one in captions:
        others = (other for other in controls if not (other.isAncestorOf(one) or one.isAncestorOf(other)))
        if any(other is not one and _on_screen(other).intersects(_on_screen(one)) for other in others):
            spoilt.append(f"covered: {one.text()}")
    for bar in (part for part in roots[0].window().findChildren(QTabBar) if part.isVisible()):
        for at in range(bar.count()):
            tab = bar.tabRect(at)
            if bar.fontMetrics().horizontalAdvance(bar.tabText(at)) > tab.width() or tab.right() > bar.width():
                spoilt.append(f"tab: {bar.tabText(at)}")
    return spoilt


def places(*roots):
    """Return where each visible button, box and canvas is, in its window."""
    kinds = QAbstractButton, QComboBox, QLineEdit, OverlayWidget
    return {part: _place(part) for root in roots for part in root.findChildren(kinds) if part.isVisible()}


def moved(before):
    """Name those that are still there, and no longer where they were."""
    here = {part: _place(part) for part in before if part.isVisible()}
    return [getattr(part, "text", part.objectName)() or type(part) for part in here if here[part] != before[part]]
