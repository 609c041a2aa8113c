// The page's elements. These files are plain scripts that share one scope: a page on a disk cannot load modules.

/** @param {string} id */
function element(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/** @param {string} id */
function input(id) {
  return /** @type {HTMLInputElement} */ (element(id));
}

/** @param {string} id */
function canvas(id) {
  return /** @type {HTMLCanvasElement} */ (element(id));
}

/** @param {string} id */
function isPressed(id) {
  return element(id).getAttribute("aria-pressed") === "true";
}

/** @param {string} id @param {boolean} pressed */
function setPressed(id, pressed) {
  element(id).setAttribute("aria-pressed", String(pressed));
}

/** Text is only ever set as text, so nothing that a user wrote becomes markup. @param {string} id @param {string} text */
function setText(id, text) {
  if (element(id).textContent !== text) element(id).textContent = text;
}

/** @param {string} id @param {() => void} action */
function onClick(id, action) {
  element(id).addEventListener("click", () => action());
}
