// An answer's masks and heat, as canvases to lay over its picture.

import { blankCanvas, channels, tinted } from "../shared/drawing.js";

// COCO's compressed RLE: five bits a character, and from the fourth run on, the change from two runs before.
function runLengths(text) {
  const runs = [];
  for (let at = 0; at < text.length;) {
    let value = 0,
      weight = 1,
      code;
    do {
      code = text.charCodeAt(at++) - 48;
      value += (code & 31) * weight;
      weight *= 32;
    } while (code & 32);
    runs.push(value - (code & 16 ? weight : 0) + (runs.length > 2 ? runs.at(-2) : 0));
  }
  return runs;
}

// Write `owner` wherever the mask covers a (width x height) map. Runs go down the columns, off then on.
function fillMask(owners, width, height, { size: [rows, columns], counts }, owner) {
  const runs = runLengths(counts);
  for (let x = 0, run = 0, runStart = 0; x < width; x++) {
    const top = Math.floor(((x + 0.5) * columns) / width) * rows;
    while (run < runs.length && runStart + runs[run] <= top) runStart += runs[run++];
    for (let next = run, start = runStart; next < runs.length && start < top + rows; start += runs[next++]) {
      if (next % 2 === 0) continue;
      const [from, to] = [start, start + runs[next]].map((edge) =>
        Math.round((Math.min(rows, Math.max(0, edge - top)) * height) / rows),
      );
      for (let y = from; y < to; y++) owners[y * width + x] = owner;
    }
  }
}

// Later masks lie on top.
export function maskLayer(masked, colours, width, height, edge) {
  const owners = new Uint16Array(width * height),
    layer = blankCanvas(width, height);
  masked.forEach((found, at) => fillMask(owners, width, height, found.mask, at + 1));
  layer.getContext("2d").putImageData(tinted(owners, width, height, colours.map(channels), edge, 115), 0, 0);
  return layer;
}

// A grid of values from 0 to 1, smoothed, and then given each value's red, green, blue and opacity.
function coloured(heat, colourOf) {
  const grid = blankCanvas(heat[0].length, heat.length),
    layer = blankCanvas(512, 512),
    pen = layer.getContext("2d");
  const greys = Uint8ClampedArray.from(heat.flat().flatMap((value) => [value * 255, 0, 0, 255]));
  grid.getContext("2d").putImageData(new ImageData(greys, grid.width), 0, 0);
  pen.imageSmoothingQuality = "high";
  pen.drawImage(grid, 0, 0, layer.width, layer.height);
  const pixels = pen.getImageData(0, 0, layer.width, layer.height);
  const colours = Array.from({ length: 256 }, (_, level) => colourOf(level / 255));
  for (let at = 0; at < pixels.data.length; at += 4) pixels.data.set(colours[pixels.data[at]], at);
  pen.putImageData(pixels, 0, 0);
  return layer;
}

// From a dark veil, through red, to yellow.
export const heatLayer = (heat) =>
  coloured(heat, (value) => [480 * value ** 1.3, 20 + 210 * value ** 2.5, 70 - 70 * value, 130 + 25 * value]);

// Amber that fades in as the heat nears the threshold, and red past it.
export const tintLayer = (heat, threshold) =>
  coloured(heat, (value) => (value >= threshold ? [230, 30, 40, 110] : [255, 170, 0, 450 * (value / threshold - 0.8)]));
