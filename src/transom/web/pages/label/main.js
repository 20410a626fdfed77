// The page of `transom label`: its parts, and what is on screen.

import { $, notify, setText, show, sleep } from "../shared/dom.js";
import { offerActions } from "./actions.js";
import { Classes } from "./classes.js";
import { allActions } from "./commands.js";
import { Grid } from "./grid.js";
import { Project } from "./project.js";
import { Session } from "./session.js";
import { renderStanding } from "./standing.js";
import { Viewer } from "./viewer.js";

const project = new Project(start),
  viewer = new Viewer($("picture"));
const session = new Session(project, viewer, render, () => run(saveAndGoOn));
const grid = new Grid(project, session),
  classes = new Classes(project, session, run, pickClass);
let steps = Promise.resolve(),
  stepsInHand = 0,
  savedText = "",
  updateButtons;

// Steps that ask the server take turns. Until they are done, nothing on the image can be changed.
function run(step) {
  stepsInHand++;
  render();
  steps = steps
    .then(step)
    .then(() => project.refresh())
    .catch((error) => notify(error.message))
    .then(() => {
      stepsInHand--;
      render();
    });
}

async function save() {
  savedText = "";
  const { name } = session.image,
    saved = await session.save();
  if (saved) {
    savedText = `Saved ${name.split("/").at(-1)}`;
    notify("");
  }
  return saved;
}

const saveAndGoOn = async () => (await save()) && session.next();

function pickClass(name) {
  if (!name || stepsInHand || session.refused) return;
  session.active = name;
  if (grid.tiles) grid.name = name;
  else session.editor?.pick(name);
  render();
}

function perform(action, event, key) {
  if (stepsInHand || viewer.isEditing) return;
  if (action.step) return run(action.step);
  action.run(event, key);
  render();
}

// ---- What is on screen

function emptyText() {
  if (session.order === "review")
    return session.waiting
      ? "The model is looking for likely mistakes…"
      : "No likely mistake is left. Leave the review to label new images.";
  return session.waiting ? "Reading the videos…" : "Every image has been seen.";
}

function headline() {
  if (!classes.all.length) return "Add a class to begin";
  return grid.tiles ? grid.headline : (session.editor?.headline(session.showsGuess) ?? "");
}

function caption({ name, held_out, label, reasons }) {
  if (grid.tiles) return `The images that are most like ${name}`;
  if (reasons.length) return `${name} · ${[...new Set(reasons)].join("; ")}`;
  return name + (label ? " · labelled" : held_out ? " · held out to score the model, so no guess is shown" : "");
}

function render() {
  const { image, editor, touched } = session;
  if (!classes.all.some(({ name }) => name === session.active)) session.active = classes.all[0]?.name;
  Object.assign($("work"), { hidden: false, ariaBusy: stepsInHand > 0 });
  $("stage").inert = stepsInHand > 0 || Boolean(session.refused);
  $("stage").style.setProperty("--colour", session.context.colour(grid.name));
  show("picture", image && !grid.tiles);
  show("tiles", grid.tiles);
  show("empty", !image);
  show("conflict", session.refused);
  setText("empty-text", stepsInHand ? "" : emptyText());
  setText("headline", headline());
  setText("caption", image ? caption(image) : "");
  $("picture").ariaLabel = $("caption").title = $("caption").textContent;
  setText("saved", touched ? (stepsInHand ? "Saving…" : "Not saved yet") : savedText);
  classes.render(
    (name) => (grid.tiles ? name === grid.name : Boolean(editor?.isChosen(name))),
    session.showsGuess && project.card.kind !== "boxes",
  );
  renderStanding(project.status, project.card.kind);
  updateButtons();
  if (image) viewer.draw();
}

async function keepUpToDate() {
  for (let seen; ; await sleep(document.hidden ? 5 : 0.7)) {
    try {
      await project.refresh();
      const { model } = project.status,
        now = `${session.image?.id} ${model.learnt} ${model.labels} ${model.updates} ${!session.image?.guess && model.prepared}`;
      if (!stepsInHand && !session.image) await session.next();
      else if (!stepsInHand && now !== seen) await session.updateGuess().then(() => (seen = now));
      render();
    } catch (error) {
      notify(error.message);
    }
  }
}

async function start() {
  await project.refresh();
  document.title = `${project.card.name} – transom`;
  setText("project", project.card.name);
  const actions = allActions({ project, session, viewer, grid, classes, pickClass, save, saveAndGoOn });
  updateButtons = offerActions(
    actions.filter(({ kinds }) => !kinds || kinds.includes(project.card.kind)),
    perform,
  );
  $("tiles").addEventListener("change", render);
  $("minutes").addEventListener("change", () => $("minutes").blur());
  addEventListener("beforeunload", (event) => project.draftedImages().length && event.preventDefault());
  run(() => session.start());
  if (!classes.all.length) $("class-name").focus();
  await steps;
  keepUpToDate();
}
