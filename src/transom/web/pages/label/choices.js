// Labels of the whole image.
//
// Every editor has a `label` that can be read and set. Its `context` gives the classes' colours and the class in use,
// and is told of each edit.

import { percent } from "../shared/dom.js";

export class TagEditor {
  static startsFromGuess = true;

  constructor(image, context) {
    Object.assign(this, { image, context, names: [] });
  }

  get label() {
    return { classes: this.names };
  }

  set label(label) {
    this.names = label?.classes ?? [];
  }

  get isSavable() {
    return true;
  }

  isChosen(name) {
    return this.names.includes(name);
  }

  pick(name) {
    this.names = this.isChosen(name) ? this.names.filter((each) => each !== name) : [...this.names, name];
    this.context.edited();
  }

  takeGuess({ classes }) {
    this.names = classes;
    this.context.edited();
  }

  headline(isGuess) {
    if (!this.names.length) return isGuess ? "No tags?" : "Which tags does it have?";
    return this.names.join(", ") + (isGuess ? "?" : "");
  }

  draw() {}
}

export class ClassEditor extends TagEditor {
  get isSavable() {
    return this.names.length === 1;
  }

  pick(name) {
    this.names = [name];
    this.context.finished();
  }

  headline(isGuess) {
    if (!this.names.length) return "Which class is it?";
    return isGuess ? `${this.names[0]}? ${percent(this.image.guess_score)}` : this.names[0];
  }
}
