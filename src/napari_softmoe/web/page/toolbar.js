const OBJECTIVES = [2, 5, 10, 20, 40];
/** Every hotspot is shown with this much around it. A model's own tile size would tell a blind rater which it is. */
const HOTSPOT_UM = 800;
const PAN_STEP = 0.25;
const SCALE_BAR_PX = 150;
const SCALE_WORDS = { probability: ["0", "probability of cancer", "1"], rank: ["low", "rank on this slide", "high"] };

/** The bar over the slide, and all that it switches. */
class Toolbar {
  /** @type {[XY, XY] | null} */
  rulerEnds = null;
  hotspot = -1;

  /** @param {Stage} stage */
  constructor(stage) {
    this.stage = stage;
    this.overview = new Overview(stage, () => this.look);
    stage.addEventListener("paint", () => this.paint());
    onClick("fit", () => stage.fit());
    for (const button of element("toolbar").querySelectorAll("button")) {
      button.addEventListener("click", () => {
        if (button.dataset.power) stage.power = Number(button.dataset.power);
        if (button.hasAttribute("aria-pressed")) this.toggle(button.id);
      });
    }
    input("opacity").value = String(100 * ROUND.colours.opacity);
    element("opacity").addEventListener("input", () => this.apply());
    this.followRuler(element("overlay"));
    for (const [at, id] of ["low", "meaning", "high"].entries()) setText(id, SCALE_WORDS[ROUND.colours.shows][at]);
    this.apply();
  }

  /** @returns {Look} */
  get look() {
    const outline = isPressed("show-overlay");
    return { fill: outline && !isPressed("outline-only"), outline, opacity: input("opacity").valueAsNumber / 100 };
  }

  /** How the heatmap is shown at this moment, as it is recorded with a grade. */
  get display() {
    const { frame } = this.stage;
    const view_px = frame && [frame.left, frame.top, frame.right, frame.bottom].map(Math.round);
    return { colours: ROUND.colours.shows, ...this.look, view_px };
  }

  /** No case begins with its heatmap hidden. @param {string} alias */
  turnTo(alias) {
    this.hotspot = -1;
    this.overview.turnTo(alias);
    setPressed("show-overlay", true);
    setPressed("ruler", false);
    this.apply();
  }

  /** @param {string} id */
  toggle(id) {
    setPressed(id, !isPressed(id));
    if (id === "outline-only") setPressed("show-overlay", true);
    this.apply();
  }

  apply() {
    const { stops, rgba } = ROUND.colours;
    const colours = rgba.map(([r, g, b, a]) => `rgb(${255 * r} ${255 * g} ${255 * b} / ${a * this.look.opacity})`);
    const ramp = colours.map((colour, at) => `${colour} ${100 * stops[at]}%`);
    element("ramp").style.backgroundImage = `linear-gradient(to right, ${ramp.join()})`;
    element("twin").hidden = !isPressed("side-by-side");
    element("overlay").classList.toggle("measuring", isPressed("ruler"));
    if (!isPressed("ruler")) this.rulerEnds = null;
    this.overview.backdrop = null;
    this.stage.repaint();
  }

  /** @param {boolean} up */
  stepPower(up) {
    const now = this.stage.power;
    const beyond = OBJECTIVES.filter((power) => (up ? power > 1.02 * now : power < now / 1.02));
    if (beyond.length) this.stage.power = beyond[up ? 0 : beyond.length - 1];
    else if (!up) this.stage.fit();
  }

  /** @param {number} across @param {number} down */
  pan(across, down) {
    const { frame } = this.stage;
    if (!frame) return;
    const x = frame.left + (0.5 + across * PAN_STEP) * (frame.right - frame.left);
    const y = frame.top + (0.5 + down * PAN_STEP) * (frame.bottom - frame.top);
    this.stage.centreOn([x, y]);
  }

  /** @param {XY[]} hotspots */
  nextHotspot(hotspots) {
    this.hotspot = (this.hotspot + 1) % hotspots.length;
    const { clientWidth, clientHeight } = element("stage");
    this.stage.power = (UM_PER_PX_AT_1X * Math.min(clientWidth, clientHeight)) / HOTSPOT_UM;
    this.stage.centreOn(hotspots[this.hotspot]);
  }

  /** @param {HTMLElement} target */
  followRuler(target) {
    target.addEventListener("pointerdown", (event) => {
      const { frame } = this.stage;
      target.setPointerCapture(event.pointerId);
      this.rulerEnds = frame && [toSlide(frame, event), toSlide(frame, event)];
    });
    target.addEventListener("pointermove", (event) => {
      const { frame } = this.stage;
      if (!frame || !this.rulerEnds || !target.hasPointerCapture(event.pointerId)) return;
      this.rulerEnds[1] = toSlide(frame, event);
      this.stage.repaint();
    });
  }

  paint() {
    const { shown, frame, power } = this.stage;
    const { fill, outline, opacity } = this.look;
    const context = blank(canvas("overlay"));
    const plain = blank(canvas("plain"));
    const blurred = blank(canvas("blurred"));
    element("legend").hidden = !frame || !outline;
    element("scale").hidden = !fill;
    element("scale-bar").hidden = !frame;
    setText("power", frame ? `${power >= 10 ? Math.round(power) : Number(power.toPrecision(2))}x` : "");
    if (!shown || !frame) return;
    if (!this.stage.image?.getFullyLoaded()) for (const under of [blurred, plain]) paintCoarsely(under, frame, shown);
    if (fill) paintHeat(context, frame, shown, opacity);
    if (outline) paintOutline(context, frame, shown, 2);
    if (this.rulerEnds) this.paintReading(context, frame, this.rulerEnds, shown.mpp);
    if (isPressed("side-by-side")) {
      // The plain half is a copy of the viewer's own canvas, so the two cannot drift apart.
      const size = this.stage.viewer.viewport.getContainerSize();
      plain.drawImage(/** @type {HTMLCanvasElement} */ (this.stage.viewer.drawer.canvas), 0, 0, size.x, size.y);
    }
    this.showScaleBar(shown.mpp / frame.scale);
  }

  /** @param {CanvasRenderingContext2D} context @param {Frame} frame @param {[XY, XY]} ends @param {number} mpp */
  paintReading(context, frame, ends, mpp) {
    const [[x0, y0], [x1, y1]] = ends;
    const reading = `${Number(((Math.hypot(x1 - x0, y1 - y0) * mpp) / 1000).toPrecision(3))} mm`;
    element("overlay").ariaLabel = reading;
    paintRuler(context, frame, ends, reading);
  }

  /** @param {number} umPerPx */
  showScaleBar(umPerPx) {
    const decade = 10 ** Math.floor(Math.log10(SCALE_BAR_PX * umPerPx));
    const um = decade * ([5, 2].find((step) => step * decade <= SCALE_BAR_PX * umPerPx) ?? 1);
    setText("scale-words", um < 1000 ? `${um} µm` : `${um / 1000} mm`);
    element("scale-line").style.width = `${um / umPerPx}px`;
  }
}
