// One table gives each action its key, its button and its line in the help.
//
// An action is { keys, name }, with whatever `perform` needs. It may have: `place`, the id of its button's parent;
// `text`, the button's words; `shown`, `enabled` and `pressed`; `main`; and `repeats`, if its key may be held down.

import { $, element } from "../shared/dom.js";

const KEY_NAMES = {
  Enter: "↵",
  ArrowLeft: "←",
  ArrowRight: "→",
  ArrowUp: "↑",
  ArrowDown: "↓",
  Escape: "Esc",
  Delete: "Del",
};
const keyName = (key) => KEY_NAMES[key] ?? (/^[A-Z]$/.test(key) ? `⇧${key}` : key.toUpperCase());
const holds = (test) => test === undefined || Boolean(test());
const isPossible = (action) => holds(action.shown) && holds(action.enabled);

// Caps Lock changes nothing. A digit goes by its place, since some keyboards need Shift for it.
function keyOf({ key, code, shiftKey }) {
  if (/^Digit\d$/.test(code) && !shiftKey && key !== "-") return code.at(-1);
  return /^[a-z]$/i.test(key) ? key[shiftKey ? "toUpperCase" : "toLowerCase"]() : key;
}

// Gives a function that brings the buttons up to date.
export function offerActions(actions, perform) {
  for (const action of actions.filter((each) => each.place)) {
    action.button = element(
      "button",
      { className: action.main ? "main" : "", title: action.name },
      element("span"),
      element("kbd", { ariaHidden: true }, keyName(action.keys[0])),
    );
    action.button.addEventListener("click", (event) => perform(action, event));
    $(action.place).append(action.button);
  }
  const listed = ({ keys, hint, name }) => [
    element("dt", {}, name),
    element("dd", {}, element("kbd", {}, hint ?? keyName(keys[0]))),
  ];
  $("keys").append(...actions.flatMap(listed));

  // After a click, Enter must still mean "save", and not that button again.
  addEventListener("click", ({ target, detail }) => detail && target.closest("button, summary")?.blur());
  addEventListener("keydown", (event) => {
    const { target } = event,
      key = keyOf(event);
    if (target.matches("input[type=text]") && key === "Escape") return target.blur();
    if (document.querySelector("dialog[open]") || target.matches("input:not([type=checkbox]), select") || event.altKey)
      return;
    if (
      (key === "Enter" && target.matches("button, summary")) ||
      ((event.ctrlKey || event.metaKey) && !"zZy".includes(key))
    )
      return;
    const action = actions.find((each) => each.keys.includes(key) && isPossible(each));
    if (!action) return;
    event.preventDefault();
    if (!event.repeat || action.repeats) perform(action, event, key);
  });

  return () => {
    for (const action of actions.filter((each) => each.button)) {
      const { button } = action,
        text = action.text?.() ?? action.name;
      Object.assign(button, {
        hidden: !holds(action.shown),
        disabled: !holds(action.enabled),
        ariaPressed: action.pressed ? holds(action.pressed) : null,
      });
      if (button.firstChild.textContent !== text) button.firstChild.textContent = text;
    }
  };
}
