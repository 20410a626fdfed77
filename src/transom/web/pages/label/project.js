// The server's side of the work, and the drafts that this tab keeps until the server has them on disk.

import { Server } from "../shared/server.js";

export class Project {
  status;
  #asked = 0;
  #answered = 0; // an older answer may come after a newer one
  #versions = new Map(); // of each label, as this tab last saw it

  // `onOpen` is called at first, and again if the server comes back with other labels.
  constructor(onOpen) {
    this.server = new Server(
      "project",
      "Your work is kept in this tab, and goes on when the server is back.",
      (card) => {
        if (this.card) return location.reload();
        this.card = card;
        onOpen();
      },
    );
    this.server.connect();
  }

  async ask(path, method = "GET", body = undefined) {
    const sent = body && { body: JSON.stringify(body), headers: { "Content-Type": "application/json" } };
    return (await this.server.ask(this.card, path, { method, ...sent })).json();
  }

  async picture(id, longest) {
    const response = await this.server.ask(this.card, `images/${id}/picture${longest ? `?longest=${longest}` : ""}`);
    return createImageBitmap(await response.blob());
  }

  async refresh() {
    const asked = ++this.#asked,
      status = await this.ask("status");
    if (asked > this.#answered) [this.status, this.#answered] = [status, asked];
  }

  // A class may have been renamed since a label was drafted.
  renamed(label) {
    const { renamed } = this.status,
      now = (name) => (Object.hasOwn(renamed, name) ? renamed[name] : name);
    const classes = label?.classes?.map(now) ?? [];
    return (
      label && {
        ...label,
        classes: label.runs?.length ? classes : [...new Set(classes)],
        boxes: label.boxes?.map((each) => ({ ...each, name: now(each.name) })),
      }
    );
  }

  saw(id, version) {
    this.#versions.set(id, version);
  }

  version(id) {
    return this.#versions.get(id) ?? null;
  }

  // It ends once the label is on disk. An error's status is 409 if another has changed it since this tab saw it.
  async save(id, label) {
    const plain = label && { ...label, boxes: label.boxes?.map(({ guessed, ...box }) => box) };
    this.saw(
      id,
      (await this.ask(`images/${id}/label`, "PUT", { label: plain ?? null, base: this.version(id) })).version,
    );
  }

  // Drafts are each tab's own, and outlast a reload.
  recall(key) {
    return JSON.parse(sessionStorage.getItem(`${this.card.etag} ${key}`));
  }

  keep(key, value) {
    sessionStorage.removeItem(`${this.card.etag} ${key}`);
    if (value) sessionStorage.setItem(`${this.card.etag} ${key}`, JSON.stringify(value));
  }

  draftedImages() {
    const start = `${this.card.etag} draft `;
    return Object.keys(sessionStorage)
      .filter((key) => key.startsWith(start))
      .map((key) => key.slice(start.length));
  }
}
