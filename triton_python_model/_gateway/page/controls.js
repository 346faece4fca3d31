// A control for each of a model's parameters.

import { make } from "./elements.js";
import { helpFor, inOrder, titleOf } from "./parameters.js";

/** Fills the form. `onChange` gets the values that differ from the defaults, as text for a query. */
export function showControls(form, model, onChange) {
  const changed = {};
  // Every model has `include_class_id`, but only one with labels has a use for it.
  const names = Object.keys(model.parameters).filter(
    (name) => name !== "include_class_id" || model.labels.length,
  );
  const rows = inOrder(names).map((name, index) => {
    const parameter = model.parameters[name];
    const set = (text) => {
      if (text === null || text === asText(parameter.default)) delete changed[name];
      else changed[name] = text;
      onChange({ ...changed });
    };
    const kind =
      name === "classes" && parameter.type === "array" && model.labels.length
        ? classes
        : kindOf(parameter);
    const parts = kind({ name, ...parameter }, set, model.labels);
    const labelled = parts.find((part) => part.type !== "range");
    const [title, help] = [titleOf(name), make("small", { id: `help-${index}` }, helpFor(name))];
    Object.assign(labelled, { id: `parameter-${index}`, parameter: name, help });
    labelled.setAttribute("aria-describedby", help.id);
    for (const part of parts) if (part.type === "range") part.ariaLabel = `${title} slider`;
    const label = make("label", { htmlFor: labelled.id, title: name }, title);
    return [label, make("div", {}, ...parts), help];
  });
  form.replaceChildren(...rows.flat());
}

/** The field that a problem is about gets its message, in place of the help. */
export function markFault(form, problem) {
  for (const field of form.querySelectorAll("[aria-describedby]")) {
    const isBad = field.parameter === problem?.parameter;
    field.ariaInvalid = isBad;
    field.help.textContent = isBad ? problem.message : helpFor(field.parameter);
  }
}

function kindOf({ type, enum: choices }) {
  if (choices && type !== "array") return choice;
  return { boolean: checkbox, number, integer: number }[type] ?? text;
}

function asText(value) {
  if (!Array.isArray(value)) return String(value ?? "");
  // JSON is for items that the list with commas would not give back.
  return value.some((item) => /,|^[\s[]|\s$/.test(item)) ? JSON.stringify(value) : value.join();
}

function checkbox(parameter, set) {
  const box = make("input", {
    type: "checkbox",
    checked: parameter.default,
    onchange: () => set(asText(box.checked)),
  });
  return [box];
}

function choice(parameter, set) {
  const unset = parameter.default === null ? [""] : [];
  const options = [...unset, ...parameter.enum].map((value) => new Option(value, value));
  const menu = make("select", { onchange: () => set(menu.value) }, ...options);
  menu.value = asText(parameter.default);
  return [menu];
}

function text(parameter, set) {
  const list = parameter.name.endsWith("class_confidence") ? "name=0.3, …" : "a, b, c";
  const placeholder = parameter.type === "array" ? list : "";
  const field = make("input", {
    type: "text",
    placeholder,
    value: asText(parameter.default),
    onchange: () => set(field.value),
  });
  return [field];
}

function number({ type, default: start, minimum, maximum }, set) {
  const limits = { min: minimum ?? "", max: maximum ?? "" };
  const isWhole = type === "integer";
  const field = make("input", {
    type: "number",
    ...limits,
    step: isWhole ? 1 : "any",
    value: asText(start),
  });
  // A slider over thousands of whole numbers could not pick one.
  const slides = minimum !== null && maximum !== null && !(isWhole && maximum - minimum > 200);
  const step = isWhole ? 1 : 10 ** Math.floor(Math.log10((maximum - minimum) / 100));
  const slider = slides && make("input", { type: "range", ...limits, step, value: field.value });
  // A value out of range is sent too, so that the picture never shows the answer to another.
  field.oninput = () => {
    if (slider) slider.value = field.value || start;
    set(field.value || null);
  };
  if (slider) slider.oninput = () => set((field.value = slider.value));
  return slider ? [slider, field] : [field];
}

function classes(parameter, set, labels) {
  const names = [...new Set(labels)].sort((a, b) => a.localeCompare(b));
  const menu = make(
    "select",
    {},
    new Option("", ""),
    ...names.map((name) => new Option(name, name)),
  );
  const chosen = new Map();
  const tell = () => {
    menu.options[0].text = chosen.size ? "Add a class…" : "All classes";
    return asText([...chosen.keys()]);
  };
  const add = (name) => {
    const chip = make("button", { type: "button", ariaLabel: `Remove ${name}` }, `${name} ×`);
    chip.onclick = () => {
      remove(name);
      menu.focus();
      set(tell());
    };
    chosen.set(name, chip);
    return chip;
  };
  const remove = (name) => {
    chosen.get(name)?.remove();
    chosen.delete(name);
  };
  // A closed menu changes with each key: on the way to "person", it passes "parking meter". So what
  // a key chose gives way to the next choice, until Enter is pressed or the menu is left.
  let passing, isKeyed;
  const settle = () => {
    [passing, menu.value] = [undefined, ""];
  };
  menu.onblur = menu.onpointerdown = settle;
  menu.onkeydown = menu.onkeypress = (event) => {
    isKeyed = true;
    setTimeout(() => (isKeyed = false));
    if (event.key !== "Enter" || !menu.value) return;
    event.preventDefault();
    settle();
  };
  menu.onchange = () => {
    remove(passing);
    passing = menu.value && !chosen.has(menu.value) ? menu.value : undefined;
    if (passing) menu.parentNode.append(add(passing));
    if (!isKeyed) settle();
    set(tell());
  };
  const chips = (parameter.default ?? []).map(add);
  tell();
  return [menu, ...chips];
}
