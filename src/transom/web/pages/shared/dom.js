// Names come from users' files, so they reach a page only as text or through a canvas.

export const $ = (id) => document.getElementById(id);
export const fromTemplate = (id) => $(id).content.firstElementChild.cloneNode(true);
export const show = (id, shown) => $(id).toggleAttribute("hidden", !shown);
export const percent = (share) => (share > 0 && share < 0.005 ? "<1%" : `${Math.round(share * 100)}%`);
export const counted = (count, one, many = `${one}s`) => `${count.toLocaleString("en")} ${count === 1 ? one : many}`;
export const sleep = (seconds) => new Promise((wake) => setTimeout(wake, seconds * 1000));

export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

// A screen reader reads out every change, even to the same text.
export function setText(id, text) {
  if ($(id).textContent !== text) $(id).textContent = text;
}

// Text that takes no room while it is empty.
export function say(id, text) {
  setText(id, text ?? "");
  show(id, text);
}

export const notify = (text) => say("notice", text);

// Make `list` hold `count` copies of a template. Rows are reused, so that the keyboard's focus survives.
export function resizeList(list, count, template) {
  while (list.children.length > count) list.lastChild.remove();
  while (list.children.length < count) list.append(fromTemplate(template));
}
