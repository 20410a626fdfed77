// An answer, drawn on its picture.

import { percent } from "../shared/dom.js";
import { chipFor, drawBoxes, drawChip, shortName } from "../shared/drawing.js";
import { maskLayer } from "./layers.js";

const colourOf = (found, { card }) => card.colours[found.index];

function textOf(found, named = true) {
  const amount = found.score ?? found.share,
    name = named ? shortName(found.label) : "";
  return `${name}  ${percent(amount)}`.trim();
}

// Chips in lines, like words.
function flowChips(pen, findings, reading, width, unit) {
  const gap = 8 * unit;
  let x = gap,
    y = gap;
  return findings.map((found) => {
    const chip = chipFor(pen, textOf(found), reading.onePerImage ? "#ffffff" : colourOf(found, reading), unit * 1.2);
    if (x > gap && x + chip.width > width - gap) [x, y] = [gap, y + chip.height + gap];
    x += chip.width + gap;
    return { chip, x: x - chip.width - gap, y, bottom: y + chip.height + gap };
  });
}

// Draw `item`'s answer at `scale` times the image's size. `unit` is the width of a thin line.
export function paint(canvas, { answer, reading, picked }, picture, { heat, scale, unit, withLegend }) {
  const shown = reading.shown(answer),
    pen = canvas.getContext("2d");
  const [width, height] = [answer.width, answer.height].map((side) => Math.max(1, Math.round(side * scale)));
  const legend = flowChips(pen, withLegend ? shown.filter((found) => found.share) : [], reading, width, unit);
  Object.assign(canvas, { width, height: height + (legend.at(-1)?.bottom ?? 0) });
  Object.assign(pen, { fillStyle: "#fff", imageSmoothingQuality: "high" });
  pen.fillRect(0, 0, width, canvas.height);
  pen.drawImage(picture, 0, 0, width, height);
  const masked = shown.filter((found) => found.mask).reverse(),
    tint = reading.tint(answer);
  if (heat) {
    pen.globalCompositeOperation = "saturation"; // the picture turns grey, so that its own colours do not pass for heat
    pen.fillRect(0, 0, width, height);
    pen.globalCompositeOperation = "source-over";
    pen.drawImage(heat, 0, 0, width, height);
  } else if (tint) {
    pen.drawImage(tint, 0, 0, width, height);
  } else if (masked.length) {
    pen.drawImage(
      maskLayer(
        masked,
        masked.map((found) => colourOf(found, reading)),
        width,
        height,
        Math.round(unit),
      ),
      0,
      0,
    );
  }
  const boxes = shown
    .filter((found) => found.box)
    .map((found) => ({
      box: found.box.map((side) => side * scale),
      colour: colourOf(found, reading),
      text: textOf(found, reading.card.classes.length > 1 || found === picked),
      picked: found === picked,
    }));
  drawBoxes(pen, boxes, { width, height }, unit);
  for (const { chip, x, y } of flowChips(
    pen,
    shown.filter((found) => !found.box && !found.mask),
    reading,
    width,
    unit,
  ))
    drawChip(pen, chip, x, y);
  for (const { chip, x, y } of legend) drawChip(pen, chip, x, height + y);
}
