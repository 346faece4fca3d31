// Painting a photo with its things: on the screen, on a thumbnail, or to be saved.

import { DEPTH_RAMP, caption } from "./answer.js";

// COCO's 17 keypoints: face, arms and shoulders, legs and hips, and the two flanks.
const SKELETON = [
  [3, 1, 0, 2, 4],
  [9, 7, 5, 6, 8, 10],
  [15, 13, 11, 12, 14, 16],
  [5, 11],
  [6, 12],
];
const VISIBLE = 0.5;
const [PADDING, LONGEST_LINE, MOST_TAGS] = [4, 48, 300];

/** The view that shows the whole photo, in the middle of a box. */
export function fitted(size, width, height) {
  const scale = Math.min(width / size.width, height / size.height);
  return { scale, x: (width - size.width * scale) / 2, y: (height - size.height * scale) / 2 };
}

/**
 * `view` takes the photo's pixels to units, and a unit is `density` pixels of the canvas. Lines and
 * text are measured in units, so that they keep their size at any zoom.
 */
export function paint(
  canvas,
  { image, size, things },
  view,
  { density = 1, chosen, hasText = true },
) {
  const pen = canvas.getContext("2d");
  const { scale, x, y } = view;
  pen.reset();
  pen.setTransform(density * scale, 0, 0, density * scale, density * x, density * y);
  Object.assign(pen, { imageSmoothingQuality: "high", lineJoin: "round", lineCap: "round" });
  pen.drawImage(image, 0, 0, size.width, size.height);
  const bestLast = [
    ...things.filter((thing) => thing !== chosen).reverse(),
    ...(things.includes(chosen) ? [chosen] : []),
  ];
  for (const layer of [paintMap, paintMask, paintOutline, paintPoints]) {
    for (const thing of bestLast) {
      pen.save();
      pen.globalAlpha = chosen?.hull && thing !== chosen ? 0.35 : 1;
      pen.fillStyle = pen.strokeStyle = thing.colour;
      pen.lineWidth = (thing === chosen ? 3 : 2) / scale;
      layer(pen, thing);
      pen.restore();
    }
  }
  if (!hasText) return;
  pen.setTransform(density, 0, 0, density, 0, 0);
  writeTags(pen, bestLast.reverse(), chosen, view, size, [
    canvas.width / density,
    canvas.height / density,
  ]);
}

function paintMap(pen, { map, covered, range, cutsOut }) {
  if (!map) return;
  const [[x, y], [rightX, rightY], , [downX, downY]] = covered;
  pen.transform(rightX - x, rightY - y, downX - x, downY - y, x, y);
  if (cutsOut) pen.globalCompositeOperation = "destination-in";
  else if (!range) pen.globalAlpha *= 0.6;
  pen.drawImage(map, 0, 0, 1, 1);
}

function paintMask(pen, { mask }) {
  pen.globalAlpha *= 0.5;
  if (mask) pen.fill(mask);
}

export function pathOf(outline) {
  const path = new Path2D();
  for (const point of outline) path.lineTo(...point);
  path.closePath();
  return path;
}

function paintOutline(pen, { outline }) {
  if (outline) pen.stroke(pathOf(outline));
}

function paintPoints(pen, { points = [], hull }) {
  const isShown = (index) => points[index].v >= VISIBLE;
  pen.beginPath();
  for (const chain of points.length === 17 ? SKELETON : []) {
    for (const [place, index] of chain.entries()) {
      const joins = place && isShown(index) && isShown(chain[place - 1]);
      pen[joins ? "lineTo" : "moveTo"](points[index].x, points[index].y);
    }
  }
  pen.stroke();
  // Full-sized dots would hide a distant face.
  const radius = Math.min(pen.lineWidth * 1.7, hull ? (hull[3] - hull[1]) / 24 : Infinity);
  Object.assign(pen, { fillStyle: "#fff", lineWidth: radius / 2 });
  for (const { x, y } of points.filter((_, index) => isShown(index))) {
    pen.beginPath();
    pen.arc(x, y, radius, 0, 2 * Math.PI);
    pen.fill();
    pen.stroke();
  }
}

/** A tag that would hide another, or a line of text, is left out. Zooming in makes room for it. */
function writeTags(pen, things, chosen, { scale, x, y }, size, [width, height]) {
  const onScreen = (hull) => hull.map((edge, side) => edge * scale + (side % 2 ? y : x));
  const overlap = (a, b) => a[0] < b[2] && b[0] < a[2] && a[1] < b[3] && b[1] < a[3];
  const photo = onScreen([0, 0, size.width, size.height]);
  const sight = [
    Math.max(0, photo[0]),
    Math.max(0, photo[1]),
    Math.min(width, photo[2]),
    Math.min(height, photo[3]),
  ];
  const shown = things
    .filter(({ hull }) => !hull || overlap(onScreen(hull), sight))
    .slice(0, MOST_TAGS);
  const taken = shown
    .filter((thing) => thing.isText && thing.hull)
    .map((thing) => onScreen(thing.hull));
  const [textSize, lineHeight] = width < 480 ? [10, 14] : [13, 18];
  Object.assign(pen, { font: `600 ${textSize}px system-ui, sans-serif`, textBaseline: "middle" });
  let legendTop = sight[1] + 8;
  for (const thing of shown) {
    if (thing.map && (thing.isInner || !thing.range)) continue;
    const whole = thing.range
      ? [thing.range.join(" ".repeat(28))]
      : [caption(thing), ...(thing.attributes ?? [])];
    const lines = whole.map((line) =>
      line.length > LONGEST_LINE ? `${line.slice(0, LONGEST_LINE - 1)}…` : line,
    );
    const [across, down] = [
      Math.max(...lines.map((line) => pen.measureText(line).width)) + 2 * PADDING,
      lines.length * lineHeight,
    ];
    let corners = [[sight[0] + 8, legendTop]];
    if (thing.outline) {
      const [left, top, right, bottom] = onScreen(thing.hull);
      // A turned box touches the top of its hull at one corner only.
      const peak = Math.min(
        ...thing.outline.filter((p) => p[1] === thing.hull[1]).map((p) => p[0]),
      );
      const along = Math.max(left - 1, sight[0], Math.min(peak * scale + x - 1, right - across));
      const start = Math.max(0, Math.min(along, width - across));
      corners = [
        [start, top - down],
        [start, Math.max(top, 0)],
        [start, bottom],
        [right + 2, top],
      ];
    } else legendTop += down + 3;
    const places = corners
      .map(([left, top]) => [left, top, left + across, top + down])
      .filter(
        ([, top, right, bottom]) =>
          top >= 0 && right <= Math.max(width, across) + 8 && bottom <= height,
      );
    const place =
      places.find((a) => !taken.some((b) => overlap(a, b))) ?? (thing === chosen && places[0]);
    if (!place) continue;
    taken.push(place);
    pen.globalAlpha = chosen?.hull && thing !== chosen ? 0.35 : 1;
    pen.fillStyle = thing.range ? "#fff" : (thing.colour ?? "#fff");
    pen.fillRect(place[0], place[1], across, down);
    if (thing.range) paintRamp(pen, place, thing.range);
    pen.fillStyle = "#000";
    lines.forEach((line, row) =>
      pen.fillText(line, place[0] + PADDING, place[1] + (row + 0.55) * lineHeight),
    );
  }
}

/** In the gap between the two ends of a depth map's range. */
function paintRamp(pen, [left, top, right, bottom], range) {
  const [before, after] = range.map((end) => pen.measureText(end).width + 2 * PADDING);
  const ramp = pen.createLinearGradient(left + before, 0, right - after, 0);
  DEPTH_RAMP.forEach((colour, index) =>
    ramp.addColorStop(index / (DEPTH_RAMP.length - 1), `rgb(${colour})`),
  );
  pen.fillStyle = ramp;
  pen.fillRect(left + before, top + 4, right - after - left - before, bottom - top - 8);
}
