// From a TASK_* entry to things to list and to paint. It goes by keys, and so reads any task.
//
// A thing has a `name`, a `colour` and `notes`. It may have a `score`, the `text` that was read,
// an `outline` of four [x, y], its `hull` as [left, top, right, bottom], a `mask` as a Path2D,
// `points`, and a `map` as a canvas.

import { imageOf, make } from "./elements.js";

const SHOWN_ELSEWHERE = [
  "category",
  "text",
  "score",
  "bounding_box",
  "corners",
  "keypoints",
  "rle",
  "attributes",
];
const [TEXT_COLOUR, PLAIN_COLOUR] = ["#ffa028", "#40e0ff"];
export const DEPTH_RAMP = [
  [20, 10, 70],
  [120, 30, 130],
  [220, 70, 80],
  [250, 160, 40],
  [250, 250, 170],
];
// A PNG chunk, tRNS, that makes level 0 transparent. In a canvas's 8 bits it would pass for 1.
const ZERO_IS_CLEAR = [0, 0, 0, 2, 116, 82, 78, 83, 0, 0, 118, 147, 205, 56];
const PNG_HEADER_BYTES = 33;

export const classColours = new Map();

/** If the entry is an object's attribute, its things with no name take that of the `attribute`. */
export async function thingsOf(entry, size, attribute) {
  const [[task, body]] = Object.entries(entry);
  if (typeof body.png === "string") return [await mapOf(attribute ?? task, body, size)];
  if (body.vector)
    return [{ name: `A vector of ${body.vector.length} numbers`, notes: [brief(body.vector)] }];
  if (body.raw_outputs)
    return body.raw_outputs.map(({ name, data_type, shape, data }) => ({
      name,
      notes: [`${data_type} [${shape.join(", ")}]`, brief(data)],
    }));
  const ranked =
    "category" in body &&
    (body.matches ??
      body.top_k ?? [{ category: body.category, score: body.score, class_id: body.class_id }]);
  const objects =
    ranked || Object.values(body).find((list) => Array.isArray(list) && list.every(isObject));
  if (!objects)
    return Object.entries(body).map(([name, value]) => ({ name, notes: [brief(value)] }));
  const things = [];
  for (const [index, object] of objects.entries()) {
    const thing = thingOf(object, attribute ?? `#${index + 1}`, size);
    things.push(thing);
    for (const [key, value] of Object.entries(object.attributes ?? {})) {
      const inner = isObject(value) ? await thingsOf(value, size, key) : [{ name: brief(value) }];
      // Every match of a multi-label network holds, but runners-up do not.
      const isRanking = value?.classification && !value.classification.matches;
      for (const item of isRanking ? inner.slice(0, 1) : inner) {
        if (item.hull) things.push({ ...item, isInner: true });
        else thing.attributes.push(`${key}: ${caption(item)}`);
      }
    }
  }
  return things;
}

export const caption = ({ name, score, text }) =>
  score === undefined ? name : `${name} ${text ? `(${score.toFixed(2)})` : score.toFixed(2)}`;

/** All that was read, in the answer's order, a line for each. */
export const textOf = (things) => things.flatMap(({ text }) => text || []).join("\n");

const isObject = (value) => value?.constructor === Object;

function brief(value) {
  const text = typeof value === "string" ? value : JSON.stringify(value).replaceAll(",", ", ");
  return text.length > 120 ? `${text.slice(0, 119)}…` : text;
}

function thingOf(object, otherName, size) {
  const { category, text, score, bounding_box: box, corners, keypoints, rle } = object;
  const others = Object.entries(object).filter(
    ([key, value]) => value !== undefined && !SHOWN_ELSEWHERE.includes(key),
  );
  const outline = corners?.map(({ x, y }) => [x, y]) ?? (box && cornersOf(box));
  return {
    name: [category, text].filter((part) => part !== undefined).join(": ") || otherName,
    score: typeof score === "number" && score !== -1 ? score : undefined, // -1 stands for none.
    text,
    colour:
      category === undefined
        ? text === undefined
          ? PLAIN_COLOUR
          : TEXT_COLOUR
        : colourOf(category),
    notes: others.map(([key, value]) => `${key}: ${brief(value)}`),
    attributes: [],
    points: keypoints,
    ...(rle && maskOf(rle, box ?? { left: 0, top: 0, ...size })),
    ...(outline && { outline, hull: hullOf(outline) }),
  };
}

/** In the order in which classes are first seen, so that those of one photo are far apart. */
function colourOf(name) {
  const index = classColours.size;
  if (!classColours.has(name))
    classColours.set(name, `oklch(${[0.84, 0.76][index % 2]} 0.17 ${150 + index * 137.508})`);
  return classColours.get(name);
}

const cornersOf = ({ left = 0, top = 0, width, height }) => [
  [left, top],
  [left + width, top],
  [left + width, top + height],
  [left, top + height],
];

function hullOf(outline) {
  const [xs, ys] = [0, 1].map((axis) => outline.map((point) => point[axis]));
  return [Math.min(...xs), Math.min(...ys), Math.max(...xs), Math.max(...ys)];
}

/** A path stays sharp at any zoom, and needs no pixels. Its rectangles are the runs of each column. */
function maskOf(rle, { left, top, height }) {
  const [mask, hull] = [new Path2D(), [Infinity, Infinity, -Infinity, -Infinity]];
  let start = 0;
  for (const [index, count] of rle.split(",").entries()) {
    const end = start + Number(count);
    while (index % 2 && start < end) {
      const [x, y] = [left + Math.floor(start / height), top + (start % height)];
      const length = Math.min(end - start, top + height - y);
      mask.rect(x, y, 1, length);
      hull.splice(
        0,
        4,
        Math.min(hull[0], x),
        Math.min(hull[1], y),
        x + 1,
        Math.max(hull[3], y + length),
      );
      start += length;
    }
    start = end;
  }
  return { mask, hull: hull[0] === Infinity ? undefined : hull };
}

async function mapOf(name, { png, minimum, maximum, corners }, size) {
  const isDepth = minimum !== undefined;
  const bytes = Uint8Array.from(atob(png), (letter) => letter.charCodeAt(0));
  const parts = [
    bytes.subarray(0, PNG_HEADER_BYTES),
    Uint8Array.from(ZERO_IS_CLEAR),
    bytes.subarray(PNG_HEADER_BYTES),
  ];
  const image = await imageOf(new Blob(parts, { type: "image/png" }));
  const map = make("canvas", { width: image.width, height: image.height });
  const pen = map.getContext("2d");
  pen.drawImage(image, 0, 0);
  const pixels = pen.getImageData(0, 0, map.width, map.height);
  const { data } = pixels;
  const colours = Array.from({ length: 256 }, (_, level) =>
    isDepth ? [...depthColour(level), 255] : [64, 224, 255, level],
  );
  let sum = 0;
  for (let at = 0; at < data.length; at += 4) {
    sum += data[at];
    data.set(isDepth && !data[at + 3] ? [128, 128, 128, 255] : colours[data[at]], at);
  }
  pen.putImageData(pixels, 0, 0);
  const range = isDepth && [minimum, maximum].map((end) => String(Number(end.toPrecision(4))));
  const share = Math.round((100 * sum) / 255 / (data.length / 4));
  const covered = corners?.map(({ x, y }) => [x, y]) ?? cornersOf(size);
  return {
    name,
    notes: [
      isDepth ? `From ${range[0]} (dark) to ${range[1]} (light)` : `The subject covers ${share}%`,
      `${map.width} × ${map.height} pixels`,
    ],
    colour: isDepth ? `rgb(${DEPTH_RAMP[2]})` : PLAIN_COLOUR,
    map,
    covered,
    range,
    cutsOut: !isDepth && !corners,
    hull: hullOf(covered),
  };
}

function depthColour(level) {
  const place = (level / 255) * (DEPTH_RAMP.length - 1);
  const [low, high] = [DEPTH_RAMP[Math.floor(place)], DEPTH_RAMP[Math.ceil(place)]];
  return low.map((part, channel) => part + (high[channel] - part) * (place % 1));
}
