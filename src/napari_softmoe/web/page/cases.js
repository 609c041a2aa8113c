// Loading a case's description and pictures.

const CASES_KEPT = 3;
const INCOMPLETE =
  ROUND.kind === "link"
    ? "A part of this case has not arrived. It will be fetched again in a moment."
    : "A part of this case is missing from the folder. Copy the whole folder again, or tell whoever runs the round.";

/** @type {Map<string, CaseDescription | {error: string}>} */
const described = new Map();
/** @type {Map<string, Promise<LoadedCase>>} */
const loading = new Map();

/** Each case's script calls this. @param {string} alias @param {CaseDescription | {error: string}} description */
function caseLoaded(alias, description) {
  described.set(alias, description);
}

/** @template {HTMLScriptElement | HTMLImageElement} T @param {T} target @param {string} address @returns {Promise<T>} */
function loadInto(target, address) {
  return new Promise((resolve, reject) => {
    target.onload = () => resolve(target);
    target.onerror = () => reject(new Error(INCOMPLETE));
    target.src = address;
  });
}

/** @param {number[]} points x and y in turn */
function ringOf(points) {
  const ring = { points, left: Infinity, top: Infinity, right: -Infinity, bottom: -Infinity };
  for (let at = 0; at < points.length; at += 2) {
    ring.left = Math.min(ring.left, points[at]);
    ring.right = Math.max(ring.right, points[at]);
    ring.top = Math.min(ring.top, points[at + 1]);
    ring.bottom = Math.max(ring.bottom, points[at + 1]);
  }
  return ring;
}

/** @param {string} alias @returns {Promise<LoadedCase>} */
async function fetchCase(alias) {
  const script = document.createElement("script");
  const ran = loadInto(script, `cases/${alias}.js`);
  document.head.append(script);
  await ran.finally(() => script.remove());
  const description = described.get(alias);
  described.delete(alias);
  if (!description) throw new Error(INCOMPLETE);
  if ("error" in description) throw new Refusal(description.error);
  const { folder, levels } = description.tiles;
  const [heat, overview] = await Promise.all([
    loadInto(new Image(), `cases/${alias}.png`),
    loadInto(new Image(), `${folder}/${levels - 1}/0_0.jpg`),
  ]);
  return { ...description, heat, overview, rings: description.outline.map(ringOf) };
}

/** Loads a case once, whether it is wanted now or next. @param {string} alias */
function loadCase(alias) {
  const loaded = loading.get(alias) ?? fetchCase(alias);
  loading.delete(alias);
  loading.set(alias, loaded);
  loaded.catch(() => loading.delete(alias));
  for (const old of [...loading.keys()].slice(0, -CASES_KEPT)) loading.delete(old);
  return loaded;
}
