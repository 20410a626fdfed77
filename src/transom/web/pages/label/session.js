// The way through the images: what is on screen, saving it, going back, and undoing.

import { notify } from "../shared/dom.js";
import { blankCanvas } from "../shared/drawing.js";
import { BoxEditor } from "./boxes.js";
import { BrushEditor } from "./brush.js";
import { ClassEditor, TagEditor } from "./choices.js";

const EDITORS = { classes: ClassEditor, tags: TagEditor, boxes: BoxEditor, masks: BrushEditor };
const MOST_UNDOS = 200;
const GLANCE_MS = 500; // a guess that comes late cannot be accepted until there was time to see it

export class Session {
  image; // as the server describes it; none when there is nothing to label
  editor;
  touched = false; // whether the editor holds work that is not saved
  refused; // this tab's label, while another's is shown in its place
  order = "chosen";
  waiting = false; // for images that are still to come
  active; // the class of new boxes and strokes
  undos = [];
  redos = [];
  #trail = []; // ids, in the order in which they were shown
  #place = -1;
  #passed = []; // in a review
  #before; // the editor's label before its latest edit
  #guessedAt = -Infinity;

  // `changed` draws the page again. `finish` saves the image and goes on, as the main button does.
  constructor(project, viewer, changed, finish) {
    Object.assign(this, { project, viewer, changed });
    this.context = {
      active: () => this.active,
      colour: (name) => project.status.classes.find((each) => each.name === name)?.colour ?? "#888888",
      edited: () => this.#edited(),
      looked: changed,
      finished: () => {
        this.#draft(true);
        finish();
      },
    };
  }

  async start() {
    const { project } = this,
      last = project.recall("shown");
    this.#trail = await project.ask("labelled");
    this.#place = this.#trail.length - 1;
    this.order = project.recall("order") ?? (project.status.to_review ? "review" : "chosen");
    if (this.order === "review") await project.ask("review", "POST");
    await (last ? this.visit(last).catch(() => this.next()) : this.next());
  }

  get showsGuess() {
    return Boolean(this.image?.guess && !this.image.label && !this.touched && this.editor.constructor.startsFromGuess);
  }

  get canGoBack() {
    return this.#place > (this.image ? 0 : -1);
  }

  #guessAsLabel() {
    const { guess } = this.image;
    return guess && { ...guess, boxes: guess.boxes.map((each) => ({ ...each, guessed: true })) };
  }

  #setLabel(label) {
    this.editor.label = this.project.renamed(label);
    this.#before = this.editor.label;
    this.viewer.draw();
  }

  async #show(image) {
    const picture = await this.project.picture(image.id).catch((error) => {
      if (error.status !== 422) throw error;
      notify(error.message);
      return blankCanvas(1, 1);
    });
    const draft = this.project.recall(`draft ${image.id}`),
      Editor = EDITORS[this.project.card.kind];
    Object.assign(this, {
      image,
      editor: new Editor(image, this.context),
      touched: Boolean(draft),
      refused: undefined,
      waiting: false,
    });
    this.project.saw(image.id, draft ? draft.base : image.version);
    this.project.keep("shown", image.id);
    this.#setLabel(draft?.label ?? image.label ?? (Editor.startsFromGuess ? this.#guessAsLabel() : undefined));
    this.changed();
    this.viewer.show(picture, this.editor);
  }

  #addToTrail(id) {
    this.#trail = [...this.#trail.filter((each) => each !== id), id];
    this.#place = this.#trail.length - 1;
  }

  async visit(id) {
    await this.#show(await this.project.ask(`images/${id}`));
    if (this.#trail.includes(id)) this.#place = this.#trail.indexOf(id);
    else this.#addToTrail(id);
  }

  // Onwards along the trail, then to any draft, and then to a new image.
  async next() {
    const ahead = this.order === "chosen" && this.#trail[this.#place + 1];
    const drafted = this.project.draftedImages().find((id) => id !== this.image?.id && !this.#passed.includes(id));
    if (ahead || drafted) return this.visit(ahead || drafted).catch((error) => this.#passGone(ahead || drafted, error));
    const avoid = this.#passed
      .slice(-200)
      .map((id) => `&avoid=${id}`)
      .join("");
    const { image, following, waiting } = await this.project.ask(`next?order=${this.order}${avoid}`);
    if (!image) {
      Object.assign(this, { image: undefined, editor: undefined, touched: false, refused: undefined, waiting });
      return this.project.keep("shown", undefined);
    }
    await this.#show(image);
    this.#addToTrail(image.id);
    if (following)
      this.project.picture(following).then(
        (picture) => picture.close(),
        () => {},
      ); // into the browser's cache
  }

  #passGone(id, error) {
    if (error.status !== 404) throw error;
    this.#trail = this.#trail.filter((each) => each !== id);
    this.project.keep(`draft ${id}`, undefined);
    return this.next();
  }

  back() {
    return this.visit(this.#trail[this.image ? this.#place - 1 : this.#place]);
  }

  async setOrder(order) {
    if (order === "review") await this.project.ask("review", "POST");
    this.project.keep("order", (this.order = order));
    this.#passed = [];
    this.#place = this.#trail.length - 1;
    return this.next();
  }

  // The model has changed. A guess that can be accepted is never swapped for another under the visitor's hand.
  async updateGuess() {
    const { image, editor } = this;
    if (
      !image ||
      image.held_out ||
      (editor.constructor.startsFromGuess && (image.guess?.classes.length || image.guess?.boxes.length))
    )
      return;
    const { guess, guess_score } = await this.project.ask(`images/${image.id}`);
    if (image !== this.image || !guess || this.viewer.isEditing) return;
    Object.assign(image, { guess, guess_score });
    if (this.showsGuess) {
      this.#setLabel(this.#guessAsLabel());
      this.#guessedAt = performance.now();
    }
    this.viewer.draw();
  }

  // Renaming a class rewrites its labels. `versions` holds each one's version before and after.
  follow(versions) {
    for (const [id, [before, after]] of Object.entries(versions)) {
      const draft = this.project.recall(`draft ${id}`);
      if (draft?.base === before) this.project.keep(`draft ${id}`, { ...draft, base: after });
      if ([before, null].includes(this.project.version(id))) this.project.saw(id, after);
    }
  }

  async reload() {
    if (this.image) await this.visit(this.image.id);
  }

  // These were labelled together, and can be gone back to one by one.
  passThrough(ids) {
    for (const id of ids) this.#addToTrail(id);
  }

  #draft(touched) {
    this.touched = touched;
    try {
      this.project.keep(
        `draft ${this.image.id}`,
        touched && { label: this.editor.label, base: this.project.version(this.image.id) },
      );
    } catch {
      notify("This label is too large for the tab to keep. Save it before you reload or leave the image.");
    }
  }

  #edited() {
    const { id } = this.image,
      [before, after, wasTouched] = [this.#before, this.editor.label, this.touched];
    const restore = async (label, touched) => {
      if (this.image?.id !== id) await this.visit(id);
      this.#setLabel(label);
      this.#draft(touched);
    };
    this.remember(
      () => restore(before, wasTouched),
      () => restore(after, true),
    );
    this.#before = after;
    this.#draft(true);
    this.changed();
  }

  replaceLabel(label) {
    this.editor.label = label;
    this.#edited();
  }

  takeGuess() {
    this.editor.takeGuess(this.#guessAsLabel());
  }

  remember(undo, redo) {
    this.undos = [...this.undos.slice(1 - MOST_UNDOS), { undo, redo }];
    this.redos = [];
  }

  async undo() {
    const step = this.undos.pop();
    await step.undo();
    this.redos = step.redo ? [...this.redos, step] : [];
  }

  async redo() {
    const step = this.redos.pop();
    await step.redo();
    this.undos.push(step);
  }

  // Whether it was saved. If another has labelled the image meanwhile, that label is shown, and this one waits.
  async save() {
    if (this.showsGuess && performance.now() - this.#guessedAt < GLANCE_MS) return false;
    const { image, project } = this,
      { id, label: earlier } = image,
      label = this.editor.label;
    const draft = this.touched && project.card.kind !== "classes" && label;
    try {
      await project.save(id, label);
    } catch (error) {
      if (error.status !== 409) throw new Error(`Not saved: ${error.message}`);
      project.saw(id, error.body.version);
      this.#setLabel((image.label = error.body.label));
      this.refused = label;
      return false;
    }
    image.label = label;
    this.refused = undefined;
    this.#draft(false);
    this.#setLabel({ ...label, boxes: label.boxes?.map((each) => ({ ...each, guessed: false })) });
    this.remember(async () => {
      await project.save(id, earlier);
      project.keep(`draft ${id}`, draft && { label: draft, base: project.version(id) });
      await this.visit(id);
    });
    return true;
  }

  async settleConflict(keepsOwn) {
    if (keepsOwn) this.#setLabel(this.refused);
    this.#draft(keepsOwn);
    if (!keepsOwn || (await this.save())) await this.next();
  }

  // An image with no label is put aside. One with a label keeps it. Edits are dropped, and undo brings them back.
  async skip() {
    const { project } = this,
      { id, label } = this.image,
      draft = project.recall(`draft ${id}`);
    const mark = (skipped) => label || project.ask(`images/${id}/skip`, "PUT", { skipped });
    await mark(true);
    if (this.order === "review") this.#passed.push(id);
    this.#draft(false);
    this.remember(async () => {
      await mark(false);
      project.keep(`draft ${id}`, draft);
      await this.visit(id);
    });
    await this.next();
  }
}
