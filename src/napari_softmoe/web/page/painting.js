// What is painted over the slide. Nothing reads a pixel back, which a page on a disk may not do.

const OUTLINE_COLOUR = "#00752a";

/** Empties a canvas, and returns a context that counts in CSS pixels. @param {HTMLCanvasElement} target */
function blank(target) {
  const width = Math.round(target.clientWidth * devicePixelRatio);
  const height = Math.round(target.clientHeight * devicePixelRatio);
  if (target.width !== width || target.height !== height) Object.assign(target, { width, height });
  const context = /** @type {CanvasRenderingContext2D} */ (target.getContext("2d"));
  context.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, 0, 0);
  context.clearRect(0, 0, target.clientWidth, target.clientHeight);
  return context;
}

/** @param {Frame} frame @param {number} x @param {number} y @returns {XY} */
function toCanvas(frame, x, y) {
  return [(x - frame.left) * frame.scale, (y - frame.top) * frame.scale];
}

/** @param {Frame} frame @param {MouseEvent} event @returns {XY} */
function toSlide(frame, event) {
  return [frame.left + event.offsetX / frame.scale, frame.top + event.offsetY / frame.scale];
}

/** Paints the slide from its coarsest tile. @param {CanvasRenderingContext2D} context @param {Frame} frame @param {LoadedCase} shown */
function paintCoarsely(context, frame, { overview, tiles }) {
  const side = tiles.downsample * 2 ** (tiles.levels - 1) * frame.scale;
  context.drawImage(overview, ...toCanvas(frame, 0, 0), overview.width * side, overview.height * side);
}

/** @param {CanvasRenderingContext2D} context @param {Frame} frame @param {LoadedCase} shown @param {number} opacity */
function paintHeat(context, frame, shown, opacity) {
  const { heat, heat_px } = shown;
  const left = Math.max(0, Math.floor(frame.left / heat_px));
  const top = Math.max(0, Math.floor(frame.top / heat_px));
  const columns = Math.min(heat.width, Math.ceil(frame.right / heat_px)) - left;
  const rows = Math.min(heat.height, Math.ceil(frame.bottom / heat_px)) - top;
  if (columns <= 0 || rows <= 0) return;
  const side = heat_px * frame.scale;
  context.save();
  context.beginPath();
  context.rect(...toCanvas(frame, 0, 0), shown.width * frame.scale, shown.height * frame.scale);
  context.clip();
  context.globalAlpha = opacity;
  // A value that is larger than a pixel keeps its edges. One that is smaller must not be dropped.
  context.imageSmoothingEnabled = side < 1;
  context.imageSmoothingQuality = "medium";
  const corner = toCanvas(frame, left * heat_px, top * heat_px);
  context.drawImage(heat, left, top, columns, rows, ...corner, columns * side, rows * side);
  context.restore();
}

/** @param {CanvasRenderingContext2D} context @param {Frame} frame @param {LoadedCase} shown @param {number} linePx */
function paintOutline(context, frame, shown, linePx) {
  Object.assign(context, { strokeStyle: OUTLINE_COLOUR, lineWidth: linePx, lineJoin: "bevel" });
  for (const { points, left, top, right, bottom } of shown.rings) {
    if (right < frame.left || left > frame.right || bottom < frame.top || top > frame.bottom) continue;
    context.beginPath();
    for (let at = 0; at < points.length; at += 2) context.lineTo(...toCanvas(frame, points[at], points[at + 1]));
    context.closePath();
    context.stroke();
  }
}

/** @param {CanvasRenderingContext2D} context @param {Frame} frame @param {[XY, XY]} ends @param {string} reading */
function paintRuler(context, frame, ends, reading) {
  const [from, to] = ends.map((end) => toCanvas(frame, ...end));
  context.beginPath();
  context.moveTo(...from);
  context.lineTo(...to);
  Object.assign(context, { strokeStyle: "white", lineWidth: 4, lineCap: "round" }).stroke();
  Object.assign(context, { strokeStyle: "black", lineWidth: 2 }).stroke();
  Object.assign(context, { font: "14px system-ui, sans-serif", textAlign: "center", textBaseline: "middle" });
  const width = context.measureText(reading).width + 12;
  const x = (from[0] + to[0]) / 2;
  const y = (from[1] + to[1]) / 2 - 20;
  Object.assign(context, { fillStyle: "white" }).fillRect(x - width / 2, y - 11, width, 22);
  Object.assign(context, { fillStyle: "black" }).fillText(reading, x, y);
}
