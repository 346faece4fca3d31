// A photo's place in the row under the picture.

import { byId, make } from "./elements.js";
import { fitted, paint } from "./paint.js";

const [WIDTH, HEIGHT] = [216, 136];

export class Thumbnail {
  #canvas = make("canvas", { width: WIDTH, height: HEIGHT });
  #mark = make("strong", { hidden: true }, "⚠ Failed");
  #button;

  constructor(name, { onPick, onRemove }) {
    const parts = [this.#canvas, make("span", {}, name), this.#mark];
    this.#button = make("button", { className: "photo", title: name, onclick: onPick }, ...parts);
    const remove = make("button", { className: "remove", ariaLabel: `Remove ${name}` }, "×");
    remove.onclick = () => {
      remove.parentNode.remove();
      onRemove();
    };
    byId("photos").append(make("li", {}, this.#button, remove));
  }

  show({ isCurrent, isStale, hasFailed }) {
    this.#button.ariaCurrent = isCurrent;
    this.#button.classList.toggle("stale", isStale);
    this.#mark.hidden = isStale || !hasFailed;
  }

  paint(scene) {
    paint(this.#canvas, scene, fitted(scene.size, WIDTH, HEIGHT), { hasText: false });
  }

  reveal() {
    this.#button.parentNode.scrollIntoView({ block: "nearest", inline: "nearest" });
  }

  focus() {
    this.#button.focus();
  }
}
