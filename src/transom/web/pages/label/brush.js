// Painting a mask, at the image's own size. The model's guess lies faintly beneath, and is no part of the label.

import { counted } from "../shared/dom.js";
import { blankCanvas, channels, tinted } from "../shared/drawing.js";

export const brush = { radius: 12, erases: false }; // the radius is in the screen's pixels

// Each pixel holds its class's place in `names`, from 1, or 0 where it is unknown.
class Mask {
  constructor({ width, height }, label) {
    Object.assign(this, { width, height, names: [...(label?.classes ?? [])], places: new Uint8Array(width * height) });
    const runs = label?.runs ?? [];
    for (let at = 0, start = 0; at < runs.length; start += runs[at + 1], at += 2)
      this.places.fill(runs[at], start, start + runs[at + 1]);
  }

  placeOf(name) {
    return this.names.indexOf(name) + 1 || this.names.push(name);
  }

  toLabel() {
    const { places } = this,
      runs = [],
      used = new Map([[0, 0]]);
    for (let start = 0, end = 1; start < places.length; start = end++) {
      while (end < places.length && places[end] === places[start]) end++;
      if (!used.has(places[start])) used.set(places[start], used.size);
      runs.push(used.get(places[start]), end - start);
    }
    return { classes: [...used.keys()].slice(1).map((place) => this.names[place - 1]), runs };
  }

  // Every pixel whose centre is within `radius` of the line.
  stroke(from, to, radius, place) {
    const [across, down] = [to.x - from.x, to.y - from.y],
      squared = across ** 2 + down ** 2 || 1;
    const span = (a, b, most) => [
      Math.max(0, Math.floor(Math.min(a, b) - radius)),
      Math.min(most, Math.ceil(Math.max(a, b) + radius)),
    ];
    const [[left, right], [top, bottom]] = [span(from.x, to.x, this.width), span(from.y, to.y, this.height)];
    for (let y = top; y < bottom; y++) {
      for (let x = left; x < right; x++) {
        const dx = x + 0.5 - from.x,
          dy = y + 0.5 - from.y,
          along = Math.max(0, Math.min(1, (dx * across + dy * down) / squared));
        if ((dx - along * across) ** 2 + (dy - along * down) ** 2 <= radius ** 2)
          this.places[y * this.width + x] = place;
      }
    }
    this.drawn = undefined;
  }

  // Only the screen's pixels are looked up, so that a huge image costs no more than a small one.
  draw(pen, view, colourOf, opacity) {
    const colours = this.names.map(colourOf);
    if (this.drawn?.view !== view || this.drawn.colours !== colours.join()) {
      const { width, height } = view,
        owners = new Uint8Array(width * height),
        layer = blankCanvas(width, height);
      const lookUp = (count, offset) =>
        Int32Array.from({ length: count }, (_, at) => Math.floor((at + 0.5 - offset) / view.scale));
      const columns = lookUp(width, view.left);
      lookUp(height, view.top).forEach((row, y) => {
        if (row < 0 || row >= this.height) return;
        for (let x = 0; x < width; x++)
          if (columns[x] >= 0 && columns[x] < this.width)
            owners[y * width + x] = this.places[row * this.width + columns[x]];
      });
      layer.getContext("2d").putImageData(tinted(owners, width, height, colours.map(channels), 1, opacity), 0, 0);
      this.drawn = { view, layer, colours: colours.join() };
    }
    pen.drawImage(this.drawn.layer, 0, 0);
  }
}

export class BrushEditor {
  cursor = "crosshair";
  #label;
  #mask;
  #guess = {};
  #pointer;

  constructor(image, context) {
    Object.assign(this, { image, context });
  }

  get label() {
    return this.#label;
  }

  set label(label) {
    this.#mask = new Mask(this.image, label);
    this.#label = this.#mask.toLabel();
  }

  get isSavable() {
    return this.#label.classes.length > 0;
  }

  isChosen(name) {
    return !brush.erases && name === this.context.active();
  }

  headline() {
    if (!this.isSavable)
      return this.image.guess ? "Paint where the guess is wrong" : "Paint a few strokes on each class";
    const painted =
      this.#label.runs.reduce((sum, value, at, runs) => sum + (at % 2 && runs[at - 1] ? value : 0), 0) /
      this.#mask.places.length;
    return `${counted(this.#label.classes.length, "class", "classes")}, on ${painted < 0.01 ? "under 1" : Math.round(100 * painted)}% of the pixels`;
  }

  pick() {
    brush.erases = false;
  }

  #guessed() {
    if (this.#guess.label !== this.image.guess)
      this.#guess = { label: this.image.guess, mask: this.image.guess && new Mask(this.image, this.image.guess) };
    return this.#guess.mask;
  }

  // Strokes stay as they are.
  takeGuess() {
    const guess = this.#guessed(),
      { places } = this.#mask,
      own = [0, ...guess.names.map((name) => this.#mask.placeOf(name))];
    for (let at = 0; at < places.length; at++) places[at] ||= own[guess.places[at]];
    this.#mask.drawn = undefined;
    this.up();
  }

  hover(point) {
    this.#pointer = point;
  }

  down(point) {
    if (!brush.erases && !this.context.active()) return false;
    this.#pointer = point;
    this.drag(point);
    return true;
  }

  drag(point) {
    const place = brush.erases ? 0 : this.#mask.placeOf(this.context.active());
    this.#mask.stroke(this.#pointer ?? point, point, Math.max(0.71, brush.radius * point.pixel), place);
    this.#pointer = point;
  }

  up() {
    this.#label = this.#mask.toLabel();
    this.context.edited();
  }

  cancel() {
    this.label = this.#label;
  }

  draw(pen, view) {
    pen.globalAlpha = 0.75;
    this.#guessed()?.draw(pen, view, this.context.colour, 130);
    pen.globalAlpha = 1;
    this.#mask.draw(pen, view, this.context.colour, 185);
    if (!this.#pointer || this.#pointer.touch) return;
    pen.beginPath();
    pen.arc(
      this.#pointer.x * view.scale + view.left,
      this.#pointer.y * view.scale + view.top,
      brush.radius,
      0,
      2 * Math.PI,
    );
    for (const [strokeStyle, lineWidth] of [
      ["#000", 3],
      ["#fff", 1.5],
    ])
      Object.assign(pen, { strokeStyle, lineWidth }).stroke();
  }
}
