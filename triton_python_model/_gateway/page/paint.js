// Painting a photo with its things: on the screen, on a thumbnail, or to be saved.

import { writeTags } from "./tags.js";

// COCO's 17 keypoints: face, arms and shoulders, legs and hips, and the two flanks.
const SKELETON = [
  [3, 1, 0, 2, 4],
  [9, 7, 5, 6, 8, 10],
  [15, 13, 11, 12, 14, 16],
  [5, 11],
  [6, 12],
];
const VISIBLE = 0.5;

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
