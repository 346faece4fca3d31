// The large picture: zooming, moving, and pointing at things.

import { fitted, paint, pathOf } from "./paint.js";

const MOST_SCALE = 24;
const ARROWS = { ArrowLeft: [60, 0], ArrowRight: [-60, 0], ArrowUp: [0, 60], ArrowDown: [0, -60] };

export class Viewer {
  #canvas;
  #scene;
  #chosen;
  #view; // With no view of its own, the whole photo is shown.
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
        this.zoom(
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
    canvas.onkeydown = (event) => {
      const factor = { "+": 1.5, "=": 1.5, "-": 1 / 1.5, 0: 0 }[event.key];
      if (
        event.ctrlKey ||
        event.metaKey ||
        event.altKey ||
        (factor === undefined && !ARROWS[event.key])
      )
        return;
      event.preventDefault();
      if (factor === undefined) this.#move(...ARROWS[event.key]);
      else this.zoom(factor);
    };
  }

  show(scene, chosen) {
    if (scene?.image !== this.#scene?.image) this.#view = undefined;
    [this.#scene, this.#chosen] = [scene, chosen];
    this.#repaint();
  }

  /** About a point of the canvas. A factor of 0 shows the whole photo. */
  zoom(factor, aboutX = this.#canvas.clientWidth / 2, aboutY = this.#canvas.clientHeight / 2) {
    const { scale, x, y } = this.#current();
    const by = Math.min(factor, MOST_SCALE / scale);
    this.#setView({
      scale: scale * by,
      x: aboutX - (aboutX - x) * by,
      y: aboutY - (aboutY - y) * by,
    });
  }

  zoomTo([left, top, right, bottom]) {
    const { clientWidth: width, clientHeight: height } = this.#canvas;
    const scale = Math.min(8, (0.6 * width) / (right - left), (0.6 * height) / (bottom - top));
    this.#setView({
      scale,
      x: (width - (left + right) * scale) / 2,
      y: (height - (top + bottom) * scale) / 2,
    });
  }

  #whole() {
    return fitted(this.#scene.size, this.#canvas.clientWidth, this.#canvas.clientHeight);
  }

  #current() {
    return this.#view ?? this.#whole();
  }

  #move(dx, dy) {
    const { scale, x, y } = this.#current();
    this.#setView({ scale, x: x + dx, y: y + dy });
  }

  /** The photo never leaves the canvas. */
  #setView({ scale, x, y }) {
    const within = (start, spare) => (spare > 0 ? spare / 2 : Math.max(spare, Math.min(0, start)));
    const [{ width, height }, { clientWidth, clientHeight }] = [this.#scene.size, this.#canvas];
    const view = {
      scale,
      x: within(x, clientWidth - width * scale),
      y: within(y, clientHeight - height * scale),
    };
    this.#view = scale > this.#whole().scale ? view : undefined;
    this.#repaint();
  }

  /** One pointer moves the photo, and two pinch it. */
  #drag({ pointerId, offsetX: x, offsetY: y }) {
    const [fromX, fromY] = this.#pointers.get(pointerId);
    const other = [...this.#pointers].find(([id]) => id !== pointerId)?.[1];
    this.#pointers.set(pointerId, [x, y]);
    this.#dragged += Math.hypot(x - fromX, y - fromY);
    if (!other) return this.#move(x - fromX, y - fromY);
    this.zoom(
      Math.hypot(x - other[0], y - other[1]) / Math.hypot(fromX - other[0], fromY - other[1]),
      ...other,
    );
  }

  /** The smallest, since a table's box holds all that is on it. */
  #thingAt({ offsetX, offsetY }) {
    const { scale, x, y } = this.#current();
    const [atX, atY] = [(offsetX - x) / scale, (offsetY - y) / scale];
    const pen = this.#canvas.getContext("2d");
    const area = ({ hull }) => (hull[2] - hull[0]) * (hull[3] - hull[1]);
    pen.resetTransform();
    const holds = ({ mask, outline }) =>
      (mask || outline) && pen.isPointInPath(mask ?? pathOf(outline), atX, atY);
    return this.#scene.things.filter(holds).sort((a, b) => area(a) - area(b))[0];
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
      canvas.classList.toggle("zoomed", Boolean(this.#view));
      paint(canvas, this.#scene, this.#current(), { density, chosen: this.#chosen });
    });
  }
}
