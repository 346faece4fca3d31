// The title and the line of help of each parameter that the library declares, common ones first.

const KNOWN = new Map([
  ["confidence", ["Confidence", "Lower it to find more, with more mistakes."]],
  ["classes", ["Classes", "Keep only these classes."]],
  ["top_k", ["Best guesses", "How many classes to list."]],
  ["max_detections", ["Most objects", "Past this many, the lowest scores are dropped."]],
  ["iou", ["Overlap", "Of two boxes that overlap more, one is dropped."]],
  ["agnostic", ["Across classes", "Boxes of different classes compete too."]],
  ["class_confidence", ["Class confidence", "Give some classes a confidence of their own."]],
  ["full_size", ["Full size", "Enlarge the answer to the size of the photo."]],
  ["include_class_id", ["Class ids", "Add each class's number to the answer."]],
]);

/** A pipeline offers the parameters of a model that it calls as MODEL.NAME. */
const split = (key) => key.match(/^(?:(.*)\.)?(.*)$/s).slice(1);

export function titleOf(key) {
  const [callee, name] = split(key);
  const title = KNOWN.get(name)?.[0] ?? name;
  return callee ? `${title} (${callee})` : title;
}

export const helpFor = (key) => KNOWN.get(split(key)[1])?.[1] ?? "";

/** The model's own come before those of the models that it calls. */
export function inOrder(keys) {
  const rank = (key) => {
    const [callee, name] = split(key);
    return [...KNOWN.keys(), name].indexOf(name) + (callee ? KNOWN.size + 1 : 0);
  };
  return keys.sort((a, b) => rank(a) - rank(b));
}
