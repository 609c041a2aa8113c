// The grades as buttons, each with its rubric and a drawn example.

/** Where each example's heatmap lies on its section: the centres and radii of ellipses. @type {Record<string, number[][]>} */
const EXAMPLES = {
  high: [[25, 22, 11.5, 9.5]],
  moderate: [[33, 25, 13, 11]],
  limited: [
    [51, 16, 7.5, 6.5],
    [40, 31, 7, 5.5],
  ],
  rightly_empty: [],
};

/** @param {string} name @param {Record<string, string | number>} attributes */
function shape(name, attributes) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", name);
  for (const [attribute, value] of Object.entries(attributes)) made.setAttribute(attribute, String(value));
  return made;
}

/** Draws a section with a purple tumour, and a heatmap that deserves this grade. @param {string} grade */
function example(grade) {
  const picture = shape("svg", { viewBox: "0 0 68 44", "aria-hidden": "true" });
  picture.append(shape("rect", { width: 68, height: 44, fill: "#f6f6f6" }));
  picture.append(shape("rect", { x: 3, y: 3, width: 62, height: 38, rx: 20, ry: 16, fill: "#eab0cf" }));
  if (grade !== "rightly_empty") picture.append(shape("ellipse", { cx: 25, cy: 22, rx: 13, ry: 11, fill: "#7a449a" }));
  for (const [cx, cy, rx, ry] of EXAMPLES[grade]) {
    picture.append(shape("ellipse", { cx, cy, rx, ry, fill: "#a3ec00", opacity: 0.65 }));
  }
  return picture;
}

/** @param {Answer} answer */
function answerButton({ key, grade, reason, title, rubric }) {
  const button = document.createElement("button");
  Object.assign(button, { type: "button", id: `answer-${key}`, title: rubric, textContent: `${key}\u2002${title}` });
  button.dataset.keys = key;
  button.classList.toggle("wide", !reason);
  if (!reason && grade in EXAMPLES) {
    const words = document.createElement("span");
    words.append(Object.assign(document.createElement("b"), { textContent: button.textContent }));
    words.append(Object.assign(document.createElement("small"), { textContent: rubric }));
    button.replaceChildren(example(grade), words);
    button.classList.add("card");
  }
  return button;
}

/** @param {Grade} grade */
function answerOf({ grade, reason }) {
  return ROUND.answers.find((answer) => answer.grade === grade && answer.reason === reason);
}

/** @param {Grade} grade */
function gradeWords(grade) {
  return answerOf(grade)?.words ?? "Not graded";
}
