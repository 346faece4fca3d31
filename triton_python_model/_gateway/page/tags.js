// The tags that name things in the picture, each in a place where it hides nothing.

import { DEPTH_RAMP, caption } from "./answer.js";

const [PADDING, LONGEST_LINE, MOST_TAGS] = [4, 48, 300];
const SMALL_OBJECT = 0.02; // Of the area in sight.

/** One that would hide an object or another tag is left out. Zooming in makes room for it. */
export function writeTags(pen, things, chosen, { scale, x, y }, size, [width, height]) {
  const onScreen = (hull) => hull.map((edge, side) => edge * scale + (side % 2 ? y : x));
  const overlap = (a, b) => a[0] < b[2] && b[0] < a[2] && a[1] < b[3] && b[1] < a[3];
  const photo = onScreen([0, 0, size.width, size.height]);
  const sight = [
    Math.max(0, photo[0]),
    Math.max(0, photo[1]),
    Math.min(width, photo[2]),
    Math.min(height, photo[3]),
  ];
  const shown = things.filter(({ hull }) => !hull || overlap(onScreen(hull), sight));
  const small = SMALL_OBJECT * areaOf(sight);
  const taken = shown
    .filter((thing) => thing.outline)
    .map(({ hull, text }) => middleOf(onScreen(hull), text === undefined ? small : Infinity));
  const [textSize, lineHeight] = width < 480 ? [10, 14] : [13, 18];
  Object.assign(pen, { font: `600 ${textSize}px system-ui, sans-serif`, textBaseline: "middle" });
  let legendTop = sight[1] + 8;
  for (const thing of shown.slice(0, MOST_TAGS)) {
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
        [start, top - down - 1],
        [start, bottom + 1],
        [right + 1, top],
        [left - across - 1, top],
        [start, Math.max(top, 0)],
      ];
    } else legendTop += down + 3;
    const places = corners
      .map(([left, top]) => [left, top, left + across, top + down])
      .filter(
        ([left, top, right, bottom]) =>
          left >= 0 && top >= 0 && right <= Math.max(width, across) + 8 && bottom <= height,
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
    // Between these two marks a line has its own direction, as in a <bdi>.
    lines.forEach((line, row) =>
      pen.fillText(`\u2068${line}\u2069`, place[0] + PADDING, place[1] + (row + 0.55) * lineHeight),
    );
  }
}

export const areaOf = ([left, top, right, bottom]) => (right - left) * (bottom - top);

/** As much of a box as has this area, about its centre. A table's box must leave room for tags. */
function middleOf(box, area) {
  const [left, top, right, bottom] = box;
  const margin = (1 - Math.sqrt(Math.min(1, area / areaOf(box)))) / 2;
  const [dx, dy] = [(right - left) * margin, (bottom - top) * margin];
  return [left + dx, top + dy, right - dx, bottom - dy];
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
