// Starts the page, and gives it its keys.

/** @param {KeyboardEvent} event */
function keyName({ key, ctrlKey, metaKey, altKey, shiftKey }) {
  const name = key.length === 1 ? key.toLowerCase() : key;
  // Many keyboards need Shift for a digit or a plus.
  const isShifted = shiftKey && (key.length > 1 || ctrlKey || metaKey);
  return [(ctrlKey || metaKey) && "Ctrl", altKey && "Alt", isShifted && "Shift", name].filter(Boolean).join("+");
}

/** @param {Toolbar} toolbar */
function followKeys(toolbar) {
  /** These go on while a key is held. @type {Record<string, () => void>} */
  const moves = {
    "+": () => toolbar.stepPower(true),
    "=": () => toolbar.stepPower(true),
    "-": () => toolbar.stepPower(false),
    "Shift+ArrowLeft": () => toolbar.pan(-1, 0),
    "Shift+ArrowRight": () => toolbar.pan(1, 0),
    "Shift+ArrowUp": () => toolbar.pan(0, -1),
    "Shift+ArrowDown": () => toolbar.pan(0, 1),
  };
  addEventListener("keydown", (event) => {
    if (event.target === element("comment") || element("help").hasAttribute("open")) return;
    const name = keyName(event);
    if (event.target === element("opacity") && name.startsWith("Arrow")) return;
    const button = [...document.querySelectorAll("button")].find((one) => one.dataset.keys === name);
    if (!button && !moves[name]) return;
    event.preventDefault();
    if (moves[name]) moves[name]();
    else if (!event.repeat) button?.click();
  });
}

/** A click takes the keyboard from nothing. Else the rest of a comment would be grades, and Space would press again. */
function keepFocus() {
  addEventListener("mousedown", (event) => {
    const target = /** @type {Element} */ (event.target);
    if (!target.closest("input, dialog")) event.preventDefault();
  });
  element("opacity").addEventListener("focus", ({ relatedTarget }) => {
    const giveBack = () =>
      relatedTarget === element("comment") ? element("comment").focus() : element("opacity").blur();
    if (element("opacity").matches(":hover")) addEventListener("pointerup", giveBack, { once: true });
  });
}

/** @param {string} keepingWords @param {boolean} isNew */
function offerHelp(keepingWords, isNew) {
  const help = /** @type {HTMLDialogElement} */ (element("help"));
  setText("greeting", `These are the grades of ${ROUND.rater}`);
  setText("keeping", keepingWords);
  onClick("show-help", () => help.showModal());
  onClick("close-help", () => help.close());
  if (isNew) help.showModal();
}

function start() {
  const keeper = ROUND.kind === "link" ? new LinkKeeper() : new FolderKeeper();
  const stage = new Stage();
  const toolbar = new Toolbar(stage);
  const session = new Session(keeper, stage, toolbar);
  const panel = new Panel(session);
  followKeys(toolbar);
  keepFocus();
  offerHelp(keeper.keepingWords, session.worklist.finished === 0);
  addEventListener("beforeunload", (event) => {
    panel.saveComment();
    if (keeper.hasUndelivered) event.preventDefault();
  });
  document.title = `Grade heatmaps: ${ROUND.rater}`;
  session.open();
}

start();
