// Like images, to be given one class at once.

import { $, counted, fromTemplate, notify } from "../shared/dom.js";
import { drawThumbnail } from "../shared/drawing.js";

const TILE_SIDE = 320;

export class Grid {
  tiles; // none while it is closed
  name; // the class that the ticked ones get

  constructor(project, session) {
    Object.assign(this, { project, session });
  }

  // It opens only once every picture is there, so that none is confirmed unseen.
  async open() {
    const { image, editor } = this.session,
      alike = await this.project.ask(`images/${image.id}/alike`);
    if (!alike.length) return notify("The model has not yet looked at enough images. Try again in a moment.");
    const tiles = [image, ...alike].map((each) => ({ ...each, element: fromTemplate("tile") }));
    await Promise.all(
      tiles.map(async ({ id, name, element }) => {
        drawThumbnail(element.querySelector("canvas"), await this.project.picture(id, TILE_SIDE));
        element.querySelector("input").ariaLabel = element.title = name;
      }),
    );
    $("tiles").replaceChildren(...tiles.map((tile) => tile.element));
    this.tiles = tiles;
    this.name = editor.label.classes[0];
    this.#tick((tile) => !this.name || tile.id === image.id || tile.guess?.classes[0] === this.name);
  }

  close() {
    this.tiles = undefined;
  }

  #tick(isTicked) {
    for (const tile of this.tiles) tile.element.querySelector("input").checked = isTicked(tile);
  }

  get ticked() {
    return this.tiles.filter((tile) => tile.element.querySelector("input").checked);
  }

  tickAllOrNone() {
    const all = this.ticked.length < this.tiles.length;
    this.#tick(() => all);
  }

  moveFocus(across, down) {
    const boxes = [...$("tiles").querySelectorAll("input")],
      at = boxes.indexOf(document.activeElement);
    const columns = getComputedStyle($("tiles")).gridTemplateColumns.split(" ").length;
    boxes[at < 0 ? 0 : at + across + down * columns]?.focus();
  }

  get headline() {
    return this.name
      ? `Untick those that are not ${this.name}`
      : "Choose a class, and untick the images that are not of it";
  }

  async confirm() {
    const { project, session, ticked } = this,
      first = session.image.id,
      saved = [];
    session.remember(async () => {
      for (const id of saved) await project.save(id, null);
      await session.visit(first);
    });
    for (const { id } of ticked) {
      project.saw(id, null);
      await project.save(id, { classes: [this.name] }).then(
        () => saved.push(id),
        (error) => {
          if (error.status !== 409)
            throw new Error(`Only ${saved.length} of ${ticked.length} were saved: ${error.message}`);
        },
      );
    }
    session.passThrough(saved);
    this.close();
    await session.next();
    if (saved.length < ticked.length)
      notify(`${counted(ticked.length - saved.length, "image")} had been labelled elsewhere, and kept that label.`);
  }
}
