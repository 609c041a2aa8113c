const UM_PER_PX_AT_1X = 10;
const MAX_POWER = 100;
const WHEEL_STEP = 1.25;

/**
 * The slide on screen, and the camera over it.
 * It fires "paint" with each frame, and "change" when tiles have all arrived or some have failed to.
 */
class Stage extends EventTarget {
  /** @type {LoadedCase | null} */
  shown = null;
  /** @type {import("openseadragon").TiledImage | null} */
  image = null;
  /** @type {Set<import("openseadragon").Tile>} */
  missing = new Set();
  isSharp = false;
  isBroken = false;

  constructor() {
    super();
    this.viewer = OpenSeadragon({
      element: element("slide"),
      // The default, WebGL, may not use pictures from a disk, and then shows nothing.
      drawer: "canvas",
      showNavigationControl: false,
      keyboardNavEnabled: false,
      immediateRender: true,
      imageLoaderLimit: 6,
      maxTilesPerFrame: 6,
      minPixelRatio: 0.6,
      animationTime: 0.25,
      zoomPerScroll: WHEEL_STEP,
      preserveImageSizeOnResize: true,
      visibilityRatio: 0.1,
      gestureSettingsMouse: { clickToZoom: false, dblClickToZoom: true },
    });
    // It would take the keyboard from a comment that is being typed.
    this.viewer.canvas.removeAttribute("tabindex");
    this.viewer.addHandler("update-viewport", () => this.drawn());
    this.viewer.addHandler("after-resize", () => this.limitZoom());
    this.viewer.addHandler("tile-load-failed", ({ tile, tiledImage }) => tiledImage === this.image && this.lost(tile));
    this.followGestures(element("twin"));
  }

  /** Moves the camera from the plain half as well. @param {HTMLElement} target */
  followGestures(target) {
    const { viewport } = this.viewer;
    /** @param {import("openseadragon").Point} delta */
    const drag = (delta) => viewport.panBy(viewport.deltaPointsFromPixels(delta.negate())).applyConstraints();
    /** @param {number} factor @param {import("openseadragon").Point} at */
    const zoom = (factor, at) => viewport.zoomBy(factor, viewport.pointFromPixel(at, true)).applyConstraints();
    new OpenSeadragon.MouseTracker({
      element: target,
      dragHandler: (/** @type {any} */ event) => drag(event.delta),
      scrollHandler: (/** @type {any} */ event) => zoom(WHEEL_STEP ** event.scroll, event.position),
      pinchHandler: (/** @type {any} */ event) => zoom(event.distance / event.lastDistance, event.center),
    });
    element("overlay").addEventListener("wheel", (event) => {
      event.preventDefault();
      zoom(WHEEL_STEP ** -Math.sign(event.deltaY), new OpenSeadragon.Point(event.offsetX, event.offsetY));
    });
  }

  clear() {
    this.shown = null;
    this.image = null;
    this.missing.clear();
    this.viewer.close();
    this.setState(false, false);
    this.repaint();
  }

  /** @param {LoadedCase} shown */
  show(shown) {
    const { folder, width, height, levels, tile_px } = shown.tiles;
    const glass = new Set(shown.tiles.glass);
    // OpenSeadragon counts levels from a single pixel, and we count them from the finest.
    const maxLevel = Math.ceil(Math.log2(Math.max(width, height)));
    /** @type {(level: number, x: number, y: number) => string} */
    const name = (level, x, y) => `${maxLevel - level}/${x}_${y}`;
    const source = new OpenSeadragon.TileSource({
      width,
      height,
      tileSize: tile_px,
      minLevel: maxLevel - levels + 1,
      maxLevel,
    });
    const isInside = source.tileExists.bind(source);
    source.getTileUrl = (level, x, y) => `${folder}/${name(level, x, y)}.jpg`;
    source.tileExists = (level, x, y) => isInside(level, x, y) && !glass.has(name(level, x, y));
    this.shown = shown;
    this.viewer.addTiledImage({
      tileSource: source,
      success: (/** @type {any} */ { item }) => {
        if (this.shown !== shown || this.image) return this.viewer.world.removeItem(item);
        this.image = item;
        item.addHandler("fully-loaded-change", () => this.viewer.forceRedraw());
        this.fit();
        // OpenSeadragon learns only with the first frame that its element has changed size since the last case.
        this.viewer.addOnceHandler("update-viewport", () => this.fit());
      },
    });
  }

  /** @param {import("openseadragon").Tile} tile */
  lost(tile) {
    if (!this.missing.size) setTimeout(() => this.askAgain(), RETRY_MS);
    this.missing.add(tile);
    this.setState(false, true);
  }

  askAgain() {
    for (const tile of this.missing) tile.exists = true;
    this.missing.clear();
    this.image?.update(true);
    this.viewer.forceRedraw();
  }

  drawn() {
    const isSharp = Boolean(this.image?.getFullyLoaded()) && !this.missing.size;
    this.repaint();
    this.setState(isSharp, this.isBroken && !isSharp);
  }

  /** @param {boolean} isSharp @param {boolean} isBroken */
  setState(isSharp, isBroken) {
    if (isSharp === this.isSharp && isBroken === this.isBroken) return;
    Object.assign(this, { isSharp, isBroken });
    element("stage").setAttribute("aria-busy", String(!isSharp));
    this.dispatchEvent(new Event("change"));
  }

  repaint() {
    this.dispatchEvent(new Event("paint"));
  }

  /** How many pixels of the slide make OpenSeadragon's unit, which is the width of the tiles. */
  get unitPx() {
    return this.shown ? this.shown.tiles.width * this.shown.tiles.downsample : 1;
  }

  /** @returns {Frame | null} */
  get frame() {
    if (!this.image) return null;
    const { x, y, width, height } = this.viewer.viewport.getBounds(true).times(this.unitPx);
    const scale = this.viewer.viewport.getContainerSize().x / width;
    return { left: x, top: y, right: x + width, bottom: y + height, scale };
  }

  /** OpenSeadragon's zoom at 1x. */
  get zoomAt1x() {
    const widthUm = this.unitPx * (this.shown?.mpp ?? 1);
    return widthUm / UM_PER_PX_AT_1X / this.viewer.viewport.getContainerSize().x;
  }

  get power() {
    return this.viewer.viewport.getZoom(true) / this.zoomAt1x;
  }

  set power(power) {
    this.viewer.viewport.zoomTo(power * this.zoomAt1x, undefined, true);
    this.moved();
  }

  limitZoom() {
    const { viewport } = this.viewer;
    const minZoomLevel = Math.min(viewport.getHomeZoom() / 2, this.zoomAt1x);
    Object.assign(viewport, {
      minZoomLevel,
      maxZoomLevel: Math.max(viewport.getHomeZoom(), MAX_POWER * this.zoomAt1x),
    });
  }

  fit() {
    this.limitZoom();
    this.viewer.viewport.goHome(true);
    this.moved();
  }

  /** @param {XY} xy */
  centreOn([x, y]) {
    if (!this.shown) return;
    const inside = [Math.max(0, Math.min(x, this.shown.width)), Math.max(0, Math.min(y, this.shown.height))];
    this.viewer.viewport.panTo(new OpenSeadragon.Point(inside[0], inside[1]).divide(this.unitPx), true);
    this.moved();
  }

  moved() {
    this.setState(false, this.isBroken);
    this.viewer.forceRedraw();
  }
}
