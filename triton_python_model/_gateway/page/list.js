// The list of what was found. It is one stop for the Tab key, and the arrows move within it.

import { make } from "./elements.js";

export class List {
  #element;
  #things;
  #buttons = new Map();

  constructor(element, { onPoint, onPick }) {
    this.#element = element;
    const thingOf = ({ target }) => target.closest("button")?.thing;
    element.onpointerover = (event) => event.pointerType === "mouse" && onPoint(thingOf(event));
    element.addEventListener("focusin", (event) => onPoint(thingOf(event)));
    element.onpointerleave = () => onPoint();
    element.addEventListener("focusout", () => onPoint());
    element.onclick = (event) => onPick(thingOf(event));
    element.onkeydown = (event) => {
      const row = event.target.parentNode;
      const next = {
        ArrowDown: row.nextSibling,
        ArrowUp: row.previousSibling,
        Home: element.firstChild,
        End: element.lastChild,
      }[event.key];
      if (next !== undefined) event.preventDefault();
      next?.firstChild.focus();
    };
  }

  show(things, picked) {
    if (things !== this.#things) {
      this.#things = things;
      this.#buttons = new Map(things.map((thing) => [thing, buttonFor(thing)]));
      this.#element.replaceChildren(
        ...[...this.#buttons.values()].map((button) => make("li", {}, button)),
      );
    }
    for (const [thing, button] of this.#buttons) {
      button.ariaPressed = thing === picked;
      button.tabIndex = thing === (picked ?? things[0]) ? 0 : -1;
    }
  }

  reveal(thing) {
    this.#buttons.get(thing)?.scrollIntoView({ block: "nearest" });
  }
}

function buttonFor(thing) {
  const { name, score, colour, notes, attributes = [], isInner } = thing;
  const swatch = make("i");
  swatch.style.background = colour ?? "";
  const lines = [...attributes, ...notes].join("\n");
  return make(
    "button",
    { thing, className: isInner ? "inner" : "" },
    swatch,
    make("bdi", {}, name),
    score >= 0 && score <= 1 && make("progress", { value: score, ariaHidden: true }),
    score !== undefined && make("data", { value: score }, score.toFixed(2)),
    lines && make("small", {}, lines),
  );
}
