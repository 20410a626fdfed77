// Drawing, moving and resizing boxes. One that the model guessed is dashed until it is touched or saved.

import { counted } from "../shared/dom.js";
import { drawBoxes, overlap, shortName, thingAt } from "../shared/drawing.js";

const REACH = 7,
  TOUCH_REACH = 18,
  LEAST_DRAG = 4; // in the screen's pixels
const SAME_OBJECT = 0.5; // IoU
const within = (value, most) => Math.max(0, Math.min(value, most));
const tidy = ([x0, y0, x1, y1]) =>
  [Math.min(x0, x1), Math.min(y0, y1), Math.max(x0, x1), Math.max(y0, y1)].map((side) => Math.round(side * 100) / 100);

export class BoxEditor {
  static startsFromGuess = true;
  cursor = "crosshair";
  boxes = [];
  picked;
  #drag;
  #pointer;

  constructor(image, context) {
    Object.assign(this, { image, context });
  }

  get label() {
    return { boxes: structuredClone(this.boxes) };
  }

  set label(label) {
    this.boxes = structuredClone(label?.boxes ?? []);
    this.picked = this.#drag = undefined;
  }

  get isSavable() {
    return true;
  }

  isChosen(name) {
    return name === (this.picked?.name ?? this.context.active());
  }

  headline() {
    const guessed = this.boxes.filter((each) => each.guessed).length;
    if (!this.boxes.length) return "Drag a box around each object";
    return (
      counted(this.boxes.length, "box", "boxes") +
      (guessed ? `, ${guessed === this.boxes.length ? "" : `${guessed} of them `}guessed` : "")
    );
  }

  pick(name) {
    if (this.picked) this.#change(this.picked, { name });
  }

  #change(thing, values) {
    Object.assign(thing, values, { guessed: false });
    this.context.edited();
  }

  remove() {
    this.boxes = this.boxes.filter((each) => each !== this.picked);
    this.picked = undefined;
    this.context.edited();
  }

  // The boxes that are there stay as they are.
  takeGuess({ boxes }) {
    this.boxes.push(
      ...structuredClone(boxes).filter(({ box }) => this.boxes.every((own) => overlap(own.box, box) < SAME_OBJECT)),
    );
    this.context.edited();
  }

  pickNext(step) {
    const at = this.boxes.indexOf(this.picked);
    this.picked = this.boxes.at(at < 0 && step < 0 ? -1 : (at + step) % this.boxes.length);
  }

  addInMiddle() {
    const { width, height } = this.image;
    this.boxes.push((this.picked = { name: this.context.active() }));
    this.#change(this.picked, { box: tidy([0.4 * width, 0.4 * height, 0.6 * width, 0.6 * height]) });
  }

  // Move the picked box, or only its lower right corner.
  nudge(across, down, resizes) {
    const box = this.#shifted(this.picked.box, resizes ? [2, 3] : [], across, down);
    if (box[0] < box[2] && box[1] < box[3]) this.#change(this.picked, { box });
  }

  // `sides` are places in the box. With none, all of it moves, and stays inside the image.
  #shifted(box, sides, across, down) {
    const limits = [this.image.width, this.image.height],
      shifts = [across, down];
    if (sides.length)
      return tidy(box.map((side, at) => (sides.includes(at) ? within(side + shifts[at % 2], limits[at % 2]) : side)));
    const allowed = shifts.map((shift, axis) => Math.max(-box[axis], Math.min(shift, limits[axis] - box[axis + 2])));
    return tidy(box.map((side, at) => side + allowed[at % 2]));
  }

  // What a drag from `point` would take hold of: the sides of a box, or the inside of the picked one.
  #grip({ x, y, pixel, touch }) {
    const reach = (touch ? TOUCH_REACH : REACH) * pixel;
    for (const thing of touch ? [this.picked] : [this.picked, ...this.boxes]) {
      if (!thing || !thingAt([thing], x, y, reach)) continue;
      const sides = [x, y].flatMap((value, axis) => {
        const [low, high] = [thing.box[axis], thing.box[axis + 2]],
          inner = Math.min(reach, (high - low) / 3);
        return value < low + inner ? [axis] : value > high - inner ? [axis + 2] : [];
      });
      if (sides.length || thing === this.picked) return { thing, sides };
    }
  }

  hover(point) {
    const grip = point && this.#grip(point);
    const compass = grip?.sides
      .toReversed()
      .map((side) => "wnes"[side])
      .join("");
    this.cursor = compass ? `${compass}-resize` : grip ? "move" : "crosshair";
    this.#pointer = grip ? undefined : point;
  }

  down(point, { shiftKey }) {
    const grip = shiftKey ? undefined : this.#grip(point);
    this.#drag = { start: point, before: this.label, ...grip, box: grip?.thing.box };
    this.#pointer = undefined;
    return true;
  }

  drag({ x, y, pixel }) {
    const drag = this.#drag;
    if (!drag || (!drag.moved && Math.hypot(x - drag.start.x, y - drag.start.y) < LEAST_DRAG * pixel)) return;
    if (!drag.thing) {
      if (!this.context.active()) return;
      const corner = [within(drag.start.x, this.image.width), within(drag.start.y, this.image.height)];
      Object.assign(drag, {
        thing: { name: this.context.active() },
        sides: [2, 3],
        box: [...corner, drag.start.x, drag.start.y],
        isNew: true,
      });
      this.boxes.push(drag.thing);
    }
    drag.moved = true;
    drag.thing.box = this.#shifted(drag.box, drag.sides, x - drag.start.x, y - drag.start.y);
    this.picked = drag.thing;
  }

  up() {
    const { moved, thing, start, isNew } = this.#drag ?? {};
    if (moved && (thing.box[0] === thing.box[2] || thing.box[1] === thing.box[3])) return this.cancel();
    this.#drag = undefined;
    if (isNew) this.picked = undefined; // so that the next class key is for the next box
    if (moved) return this.#change(thing, {});
    if (start)
      this.picked =
        thing?.box && thing !== this.picked ? thing : thingAt(this.boxes, start.x, start.y, REACH * start.pixel);
    this.context.looked();
  }

  cancel() {
    if (this.#drag?.moved) this.label = this.#drag.before;
    this.#drag = undefined;
  }

  draw(pen, view) {
    const onScreen = (value, at) => value * view.scale + (at % 2 ? view.top : view.left);
    if (this.#pointer) {
      const [x, y] = [this.#pointer.x, this.#pointer.y].map(onScreen);
      pen.fillStyle = "#8889";
      pen.fillRect(x, 0, 1, view.height);
      pen.fillRect(0, y, view.width, 1);
    }
    const things = this.boxes.map((each) => ({
      box: each.box.map(onScreen),
      colour: this.context.colour(each.name),
      text: shortName(each.name) + (each.guessed ? "?" : each.crowd ? " (crowd)" : ""),
      dashed: each.guessed,
      picked: each === this.picked,
    }));
    drawBoxes(pen, things, view, 1);
    const { box, colour } = things.find((each) => each.picked) ?? {};
    for (const [x, y] of box
      ? [
          [0, 1],
          [2, 1],
          [0, 3],
          [2, 3],
        ]
      : []) {
      Object.assign(pen, { fillStyle: "#fff", strokeStyle: colour, lineWidth: 2 }).fillRect(
        box[x] - 4,
        box[y] - 4,
        8,
        8,
      );
      pen.strokeRect(box[x] - 4, box[y] - 4, 8, 8);
    }
  }
}
