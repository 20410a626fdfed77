// The list of classes, and adding, renaming and merging them.

import { $, counted, element, resizeList, say } from "../shared/dom.js";

export const CLASS_KEYS = [..."1234567890"];
const same = (a, b) => a.trim().toLowerCase() === b.trim().toLowerCase();

export class Classes {
  // `run` carries out a step that asks the server. `pick` is given a class that the visitor chose.
  constructor(project, session, run, pick) {
    Object.assign(this, { project, session, run });
    $("classes").addEventListener(
      "click",
      ({ target }) => target.closest("button") && pick(target.closest("button").value),
    );
    $("class-name").addEventListener("input", session.changed);
    $("find").addEventListener("submit", async (event) => {
      event.preventDefault();
      const text = $("class-name").value,
        known = this.all.find(({ name }) => same(name, text));
      if (!text.trim()) return $("class-name").blur();
      $("class-name").value = "";
      if (!known) return run(() => this.#add(text));
      $("class-name").blur();
      pick(known.name);
    });
  }

  get all() {
    return this.project.status.classes;
  }

  // While a name is typed, the keys stay with their classes.
  render(isChosen, isGuess) {
    const text = $("class-name").value.trim().toLowerCase();
    const shown = this.all
      .map((each, at) => ({ ...each, key: CLASS_KEYS[at] ?? "" }))
      .filter(({ name }) => name.toLowerCase().includes(text));
    resizeList($("classes"), shown.length, "class-row");
    shown.forEach(({ name, colour, images, key }, at) => {
      const button = $("classes").children[at].firstChild;
      Object.assign(button, { value: name, ariaPressed: isChosen(name), className: isGuess ? "guessed" : "" });
      button.style.setProperty("--colour", colour);
      for (const [part, words] of [
        [".name", name],
        [".count", `${images || ""}`],
        ["kbd", key],
      ]) {
        if (button.querySelector(part).textContent !== words) button.querySelector(part).textContent = words;
      }
    });
  }

  async #change(old, name) {
    const outcome = await this.project.ask("classes", "POST", { old, new: name });
    await this.project.refresh();
    return outcome;
  }

  async #add(text) {
    const { name } = await this.#change(null, text);
    this.session.active = name;
    this.session.remember(() => this.#change(name, null));
  }

  async #rename(old, text) {
    const { project, session } = this,
      into = this.all.find(({ name }) => name !== old && same(name, text));
    const images = counted(this.all.find(({ name }) => name === old).images, "image");
    if (into && !confirm(`Merge “${old}”, which is in ${images}, into “${into.name}”?`)) return;
    const count = this.all.length,
      { name, before = [], versions = {} } = await this.#change(old, text.trim() || null);
    const merged = this.all.length < count;
    session.follow(versions);
    session.remember(async () => {
      session.follow((await this.#change(merged ? null : name, old)).versions ?? {});
      for (const { id, label } of before) await project.save(id, label);
      await session.reload();
    });
    await session.reload();
  }

  #listNames() {
    $("class-names").replaceChildren(
      ...this.all.map(({ name, colour }) => {
        const input = element("input", { type: "text", value: name, ariaLabel: `The name of ${name}`, maxLength: 200 });
        input.style.setProperty("--colour", colour);
        input.addEventListener("change", () =>
          this.run(async () => {
            say("class-fault", "");
            await this.#rename(name, input.value).catch((error) => say("class-fault", error.message));
            this.#listNames();
          }),
        );
        return input;
      }),
    );
  }

  edit() {
    say("class-fault", "");
    this.#listNames();
    $("class-editor").showModal();
  }
}
