const OVERVIEW_PX = 180;
const REST_MS = 250;
/** How much of the veil is left over what has been viewed at each magnification. */
const VEILS = [
  { from: 0, alpha: 0.37 },
  { from: 1.9, alpha: 0.18 },
  { from: 4.9, alpha: 0 },
];

/** The whole slide in small: its heatmap, what has been viewed, and the part that is on screen. */
class Overview {
  /** The views that the rater has rested on, for each case. @type {Map<string, (Box & {power: number})[]>} */
  trails = new Map();
  /** @type {(Box & {power: number})[]} */
  trail = [];
  /** All but the box of the view, which alone changes with each frame. @type {HTMLCanvasElement | null} */
  backdrop = null;
  resting = 0;

  /** @param {Stage} stage @param {() => Look} look */
  constructor(stage, look) {
    this.stage = stage;
    this.look = look;
    stage.addEventListener("paint", () => {
      this.paint();
      clearTimeout(this.resting);
      this.resting = setTimeout(() => this.noteView(), REST_MS);
    });
    const target = canvas("overview");
    /** @param {PointerEvent} event */
    const go = (event) => stage.shown && stage.centreOn(toSlide(this.frameOf(stage.shown), event));
    target.addEventListener("pointerdown", (event) => {
      target.setPointerCapture(event.pointerId);
      go(event);
    });
    target.addEventListener("pointermove", (event) => target.hasPointerCapture(event.pointerId) && go(event));
  }

  /** @param {string} alias */
  turnTo(alias) {
    this.trail = this.trails.get(alias) ?? [];
    this.trails.set(alias, this.trail);
    this.backdrop = null;
  }

  /** @param {LoadedCase} shown @returns {Frame} */
  frameOf({ width, height }) {
    return { left: 0, top: 0, right: width, bottom: height, scale: OVERVIEW_PX / Math.max(width, height) };
  }

  noteView() {
    const { frame, power } = this.stage;
    if (!frame || power < VEILS[1].from) return;
    this.trail.push({ ...frame, power });
    this.backdrop = null;
    this.paint();
  }

  /** @param {Frame} frame @param {Box} box @returns {[number, number, number, number]} */
  rectangle(frame, { left, top, right, bottom }) {
    return [...toCanvas(frame, left, top), (right - left) * frame.scale, (bottom - top) * frame.scale];
  }

  /** @param {CanvasRenderingContext2D} context @param {Frame} frame @param {LoadedCase} shown */
  paintBackdrop(context, frame, shown) {
    for (const { from, alpha } of VEILS) {
      context.save();
      context.beginPath();
      const boxes = from ? this.trail.filter((view) => view.power >= from) : [frame];
      for (const box of boxes) context.rect(...this.rectangle(frame, box));
      context.clip();
      context.imageSmoothingQuality = "high";
      paintCoarsely(context, frame, shown);
      context.fillStyle = `rgb(0 0 0 / ${alpha})`;
      context.fillRect(...this.rectangle(frame, frame));
      context.restore();
    }
    if (this.look().outline) {
      paintHeat(context, frame, shown, 0.8);
      paintOutline(context, frame, shown, 0.7);
    }
    this.backdrop = document.createElement("canvas");
    Object.assign(this.backdrop, { width: context.canvas.width, height: context.canvas.height });
    this.backdrop.getContext("2d")?.drawImage(context.canvas, 0, 0);
  }

  paint() {
    const { shown, frame: view } = this.stage;
    const target = canvas("overview");
    target.hidden = !shown || !view || !isPressed("show-overview");
    if (!shown || !view || target.hidden) return;
    const frame = this.frameOf(shown);
    target.style.width = `${Math.ceil(shown.width * frame.scale)}px`;
    target.style.height = `${Math.ceil(shown.height * frame.scale)}px`;
    const context = blank(target);
    if (this.backdrop) context.drawImage(this.backdrop, 0, 0, target.clientWidth, target.clientHeight);
    else this.paintBackdrop(context, frame, shown);
    Object.assign(context, { strokeStyle: "#1070ff", lineWidth: 2 }).strokeRect(...this.rectangle(frame, view));
  }
}
