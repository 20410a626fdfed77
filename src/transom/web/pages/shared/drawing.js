// Boxes, their names and masks, on a canvas. `unit` is the width of a thin line, in the canvas's pixels.

const LONGEST_NAME = 28;
const MOST_HIDDEN = 0.1; // of any box, by all names together

export const blankCanvas = (width, height) => Object.assign(document.createElement("canvas"), { width, height });
export const channels = (colour) => [1, 3, 5].map((at) => parseInt(colour.slice(at, at + 2), 16));
export const area = ([x0, y0, x1, y1]) => Math.max(0, x1 - x0) * Math.max(0, y1 - y0);
const shared = (a, b) => area([Math.max(a[0], b[0]), Math.max(a[1], b[1]), Math.min(a[2], b[2]), Math.min(a[3], b[3])]);
export const overlap = (a, b) => shared(a, b) / (area(a) + area(b) - shared(a, b));

// The smallest of `things` whose box is within `reach` of the point.
export function thingAt(things, x, y, reach) {
  const near = (slack) =>
    things.filter(
      ({ box: [x0, y0, x1, y1] }) => x >= x0 - slack && x <= x1 + slack && y >= y0 - slack && y <= y1 + slack,
    );
  return (near(0).length ? near(0) : near(reach)).sort((a, b) => area(a.box) - area(b.box))[0];
}

// A long name loses its middle, since names that start alike differ at the end.
export function shortName(name) {
  const letters = [...name];
  return letters.length <= LONGEST_NAME
    ? name
    : `${letters.slice(0, 18).join("")}…${letters.slice(19 - LONGEST_NAME).join("")}`;
}

export function chipFor(pen, text, colour, unit) {
  pen.font = `600 ${12 * unit}px ${getComputedStyle(document.body).fontFamily}`;
  return { text, colour, font: pen.font, width: pen.measureText(text).width + 10 * unit, height: 19 * unit };
}

export function drawChip(pen, { text, colour, font, width, height }, x, y) {
  const [red, green, blue] = channels(colour);
  pen.fillStyle = colour;
  pen.beginPath();
  pen.roundRect(x, y, width, height, height / 5);
  pen.fill();
  Object.assign(pen, {
    font,
    textAlign: "center",
    textBaseline: "middle",
    fillStyle: 0.3 * red + 0.59 * green + 0.11 * blue > 125 ? "#000" : "#fff",
  });
  pen.fillText(text, x + width / 2, y + height * 0.54);
}

// Above the box, inside its top, below it, then beside it; all within the canvas.
function spotsFor([x0, y0, x1, y1], { width, height }, bounds, unit) {
  const corners = [y0 - height, y0, y1]
    .flatMap((y) => [
      [x0 - unit, y],
      [x1 - width + unit, y],
    ])
    .concat([
      [x1, y0],
      [x0 - width, y0],
    ]);
  return corners.map(([left, top]) => {
    const x = Math.max(0, Math.min(left, bounds.width - width)),
      y = Math.max(0, Math.min(top, bounds.height - height));
    return [x, y, x + width, y + height];
  });
}

// `things` are { box, colour, text, dashed, picked }, the surest first. A name is left out where it would hide a box.
export function drawBoxes(pen, things, bounds, unit) {
  for (const {
    box: [x0, y0, x1, y1],
    colour,
    dashed,
    picked,
  } of things.toReversed()) {
    pen.setLineDash(dashed ? [7 * unit, 4 * unit] : []);
    for (const [strokeStyle, thickness] of picked
      ? [
          ["#fff", 5],
          [colour, 3],
        ]
      : [[colour, 2]]) {
      Object.assign(pen, { strokeStyle, lineWidth: thickness * unit }).strokeRect(x0, y0, x1 - x0, y1 - y0);
    }
  }
  pen.setLineDash([]);
  const inView = things.filter(({ box }) => shared(box, [0, 0, bounds.width, bounds.height]));
  const taken = [],
    room = inView.map(({ box }) => MOST_HIDDEN * area(box));
  for (const thing of inView.toSorted((a, b) => Boolean(b.picked) - Boolean(a.picked))) {
    const chip = chipFor(pen, thing.text, thing.colour, unit),
      spots = spotsFor(thing.box, chip, bounds, unit);
    const isFree = (spot) =>
      taken.every((other) => !shared(spot, other)) &&
      inView.every(({ box }, at) => shared(spot, box) <= Math.max(0, room[at]));
    const spot = spots.find(isFree) ?? (thing.picked && spots[0]);
    if (!spot) continue;
    taken.push(spot);
    inView.forEach(({ box }, at) => (room[at] -= shared(spot, box)));
    drawChip(pen, chip, spot[0], spot[1]);
  }
}

// `owners` counts `colours` from 1, and 0 is clear. A solid edge tells neighbours of one colour apart.
export function tinted(owners, width, height, colours, edge, opacity) {
  const pixels = new ImageData(width, height),
    { data } = pixels;
  for (let y = 0, at = 0; y < height; y++) {
    for (let x = 0; x < width; x++, at++) {
      const owner = owners[at];
      if (!owner) continue;
      const onEdge =
        (x >= edge && owners[at - edge] !== owner) ||
        (x + edge < width && owners[at + edge] !== owner) ||
        (y >= edge && owners[at - edge * width] !== owner) ||
        (y + edge < height && owners[at + edge * width] !== owner);
      const colour = colours[owner - 1];
      data[at * 4] = colour[0];
      data[at * 4 + 1] = colour[1];
      data[at * 4 + 2] = colour[2];
      data[at * 4 + 3] = onEdge ? 255 : opacity;
    }
  }
  return pixels;
}

// Fill a square canvas with the middle of `picture`.
export function drawThumbnail(canvas, picture) {
  const side = Math.min(picture.width, picture.height),
    pen = canvas.getContext("2d");
  pen.imageSmoothingQuality = "high";
  pen.drawImage(
    picture,
    (picture.width - side) / 2,
    (picture.height - side) / 2,
    side,
    side,
    0,
    0,
    canvas.width,
    canvas.height,
  );
}
