// The large picture: zooming, moving, and pointing at things.

import { fitted, paint, pathOf } from "./paint.js";
import { areaOf } from "./tags.js";

const MOST_SCALE = 24;
const ZOOMS = { "+": 1.5, "=": 1.5, "-": 1 / 1.5, 0: 0 };
const TAKES_KEYS = "dialog, select, textarea, input:not([type=checkbox], [type=range])";
const ARROWS = { ArrowLeft: [60, 0], ArrowRight: [-60, 0], ArrowUp: [0, 60], ArrowDown: [0, -60] };

const centreOf = ([left, top, right, bottom]) => [(left + right) / 2, (top + bottom) / 2];

export class Viewer {
  #canvas;
  #scene;
  #chosen;
  // How far it is zoomed in, and on which point, in shares of the photo's sides. That holds when the
  // canvas changes its size. With no spot, the whole photo is shown.
  #spot;
  #pointers = new Map();
  #dragged = 0;
  #frame;

  /** `onPoint` and `onPick` get the thing under the pointer, or undefined. */
  constructor(canvas, { onPoint, onPick }) {
    this.#canvas = canvas;
    new ResizeObserver(() => this.#repaint()).observe(canvas);
    canvas.addEventListener(
      "wheel",
      (event) => {
        event.preventDefault();
        this.#zoomAbout(
          2 ** (-Math.max(-100, Math.min(100, event.deltaY)) / 250),
          event.offsetX,
          event.offsetY,
        );
      },
      { passive: false },
    );
    canvas.onpointerdown = (event) => {
      canvas.setPointerCapture(event.pointerId);
      this.#pointers.set(event.pointerId, [event.offsetX, event.offsetY]);
      this.#dragged = 0;
    };
    canvas.onpointermove = (event) =>
      this.#pointers.has(event.pointerId) ? this.#drag(event) : onPoint(this.#thingAt(event));
    canvas.onpointerup = canvas.onpointercancel = (event) => this.#pointers.delete(event.pointerId);
    canvas.onpointerleave = () => onPoint();
    canvas.onclick = (event) => this.#dragged < 6 && onPick(this.#thingAt(event));
    // The focus is often elsewhere, as on the row that was just clicked.
    document.addEventListener("keydown", (event) => {
      const { key, target, ctrlKey, metaKey, altKey } = event;
      if (!this.#scene || ctrlKey || metaKey || altKey || target.closest(TAKES_KEYS)) return;
      if (key === "Escape") onPick();
      if (key in ZOOMS) this.zoom(ZOOMS[key]);
      else if (key in ARROWS && target === canvas) this.#move(...ARROWS[key]);
      else return;
      event.preventDefault();
    });
  }

  show(scene, chosen) {
    if (scene?.image !== this.#scene?.image) this.fit();
    [this.#scene, this.#chosen] = [scene, chosen];
    this.#repaint();
  }

  fit() {
    this.#spot = undefined;
    this.#repaint();
  }

  /** Towards the chosen thing, if that is in sight. A factor of 0 shows the whole photo. */
  zoom(factor) {
    const { clientWidth: width, clientHeight: height } = this.#canvas;
    const { scale, x, y } = this.#current();
    const [atX, atY] = this.#chosen?.hull ? centreOf(this.#chosen.hull) : [];
    const [left, top] = [x + atX * scale, y + atY * scale];
    if (left >= 0 && left <= width && top >= 0 && top <= height)
      this.#centreOn(atX, atY, Math.min(scale * factor, MOST_SCALE));
    else this.#zoomAbout(factor, width / 2, height / 2);
  }

  #zoomAbout(factor, aboutX, aboutY) {
    const { scale, x, y } = this.#current();
    const by = Math.min(factor, MOST_SCALE / scale);
    this.#setView({
      scale: scale * by,
      x: aboutX - (aboutX - x) * by,
      y: aboutY - (aboutY - y) * by,
    });
  }

  zoomTo(hull) {
    const [left, top, right, bottom] = hull;
    const { clientWidth: width, clientHeight: height } = this.#canvas;
    const scale = Math.min(8, (0.6 * width) / (right - left), (0.6 * height) / (bottom - top));
    this.#centreOn(...centreOf(hull), scale);
  }

  #whole() {
    return fitted(this.#scene.size, this.#canvas.clientWidth, this.#canvas.clientHeight);
  }

  /** The photo never leaves the canvas. */
  #current() {
    if (!this.#spot) return this.#whole();
    const { zoom, across, down } = this.#spot;
    const scale = zoom * this.#whole().scale;
    const start = (share, side, room) =>
      side < room ? (room - side) / 2 : Math.max(room - side, Math.min(0, room / 2 - share * side));
    const [{ width, height }, { clientWidth, clientHeight }] = [this.#scene.size, this.#canvas];
    return {
      scale,
      x: start(across, width * scale, clientWidth),
      y: start(down, height * scale, clientHeight),
    };
  }

  #move(dx, dy) {
    const { scale, x, y } = this.#current();
    this.#setView({ scale, x: x + dx, y: y + dy });
  }

  #setView({ scale, x, y }) {
    const { clientWidth: width, clientHeight: height } = this.#canvas;
    this.#centreOn((width / 2 - x) / scale, (height / 2 - y) / scale, scale);
  }

  /** On a point of the photo. */
  #centreOn(x, y, scale) {
    const [{ width, height }, zoom] = [this.#scene.size, scale / this.#whole().scale];
    // Zooming in and out again may leave a rounding error.
    this.#spot = zoom > 1.001 ? { zoom, across: x / width, down: y / height } : undefined;
    this.#repaint();
  }

  /** One pointer moves the photo, and two pinch it. */
  #drag({ pointerId, offsetX: x, offsetY: y }) {
    const [fromX, fromY] = this.#pointers.get(pointerId);
    const other = [...this.#pointers].find(([id]) => id !== pointerId)?.[1];
    this.#pointers.set(pointerId, [x, y]);
    this.#dragged += Math.hypot(x - fromX, y - fromY);
    if (!other) return this.#move(x - fromX, y - fromY);
    this.#zoomAbout(
      Math.hypot(x - other[0], y - other[1]) / Math.hypot(fromX - other[0], fromY - other[1]),
      ...other,
    );
  }

  /** The smallest, since a table's box holds all that is on it. */
  #thingAt({ offsetX, offsetY }) {
    const { scale, x, y } = this.#current();
    const [atX, atY] = [(offsetX - x) / scale, (offsetY - y) / scale];
    const pen = this.#canvas.getContext("2d");
    pen.resetTransform();
    const holds = ({ mask, outline }) =>
      (mask || outline) && pen.isPointInPath(mask ?? pathOf(outline), atX, atY);
    return this.#scene.things.filter(holds).sort((a, b) => areaOf(a.hull) - areaOf(b.hull))[0];
  }

  #repaint() {
    cancelAnimationFrame(this.#frame);
    this.#frame = requestAnimationFrame(() => {
      const [canvas, density] = [this.#canvas, devicePixelRatio];
      if (!this.#scene) return;
      Object.assign(canvas, {
        width: canvas.clientWidth * density,
        height: canvas.clientHeight * density,
      });
      canvas.classList.toggle("zoomed", Boolean(this.#spot));
      paint(canvas, this.#scene, this.#current(), { density, chosen: this.#chosen });
    });
  }
}
