// The page of `transom serve`: its images, their way to the server, and the side panel.

import { $, counted, element, fromTemplate, notify, percent, resizeList, say, setText, show } from "../shared/dom.js";
import { drawThumbnail, thingAt } from "../shared/drawing.js";
import { Server } from "../shared/server.js";
import { savePicture, saveTable } from "./downloads.js";
import { heatLayer } from "./layers.js";
import { paint } from "./painting.js";
import { readingFor } from "./reading.js";
import { takeImages } from "./sources.js";

const UPLOADS_AT_ONCE = 4,
  TAP_REACH = 12;
const OWN_HEAT = "How unlike the good images each place is";

let served; // the reading of the model that the server has now
let items = []; // one for each image: { file, name, thumbnail, heats }, and later an answer with its reading, or an error
let current; // the item in view

// ---- The server

const server = new Server("model", "The answers so far are kept, and the rest are sent when it is back.", (card) => {
  if (served && items.length)
    notify(
      `The server now has another model, ${card.name}. Earlier answers are still those of the model that gave them.`,
    );
  served = readingFor(card);
  document.title = `${card.name} – transom`;
  const names = card.classes.join(", ");
  setText("model-name", card.name);
  setText(
    "model-purpose",
    `${served.purpose}: ${names.length <= 60 ? names : counted(card.classes.length, "class", "classes")}`,
  );
  setText(
    "limits",
    `JPEG, PNG, HEIC, TIFF and more, up to ${card.limits.max_megabytes} MB each. The server keeps no copy.`,
  );
  render();
});

async function post({ card }, path, file) {
  if (file.type.startsWith("video/")) throw new Error("This is a video, and the server takes images.");
  if (file.size > card.limits.max_megabytes * 1e6)
    throw new Error(`The file is larger than ${card.limits.max_megabytes} MB.`);
  const body = new FormData();
  body.append("image", file);
  return (await server.ask(card, path, { method: "POST", body })).json();
}

function add(files) {
  if (!served || !files.length) return;
  const added = [...files].map((file) => ({
    file,
    name: file.path ?? file.name,
    thumbnail: fromTemplate("thumbnail"),
    heats: new Map(),
  }));
  for (const item of added) {
    const radio = item.thumbnail.querySelector("input");
    radio.ariaLabel = item.thumbnail.title = item.name;
    radio.addEventListener("change", () => select(item));
    $("thumbnails").append(item.thumbnail);
  }
  const first = !items.length;
  items = items.concat(added);
  notify("");
  select(added[0]);
  if (first) $("add-more").querySelector("button").focus({ preventScroll: true }); // the button in focus has gone
  sendWaiting();
}

let uploads = 0;
function sendWaiting() {
  for (let item; uploads < UPLOADS_AT_ONCE && (item = [current, ...items].find((each) => each && !each.sent));) {
    item.sent = true;
    uploads++;
    predict(item).finally(() => {
      uploads--;
      sendWaiting();
      render();
    });
  }
}

// The picture comes back from the server, upright and as the model read it: a browser cannot show every format.
async function predict(item) {
  const reading = served;
  try {
    const answer = await post(
      reading,
      `predict?${reading.asksOwnThreshold ? "" : "threshold=0&"}masks=true&picture=true`,
      item.file,
    );
    drawThumbnail(item.thumbnail.querySelector("canvas"), await decoded(answer.picture));
    Object.assign(item, { answer, reading });
  } catch (error) {
    if (error.status === 412) return predict(item);
    item.error = error.message;
    item.thumbnail.classList.add("fault");
  }
}

function decoded(url) {
  return new Promise((resolve, reject) => {
    const image = Object.assign(new Image(), {
      onload: () => resolve(image),
      onerror: () => reject(new Error("The picture cannot be shown.")),
    });
    image.src = url;
  });
}

function select(item) {
  current = item;
  item.thumbnail.querySelector("input").checked = true;
  render();
  $("thumbnails").scrollTo({ left: item.thumbnail.offsetLeft - $("thumbnails").clientWidth / 2 });
}

// ---- The side panel

const shownReading = () => current.reading ?? served;

function render() {
  show("start", !current);
  show("work", current);
  show("add-more", current);
  if (!current) return;
  const { answer, error, name } = current,
    reading = shownReading(),
    rows = answer ? reading.rows(answer) : [];
  const earlier = reading === served ? "" : ` · by the earlier model ${reading.card.name}`;
  if (answer && !reading.shown(answer).includes(current.picked)) current.picked = undefined;
  setText("headline", answer ? reading.headline(answer) : error ? "No answer" : "Looking…");
  setText("caption", answer ? `${name} · ${answer.width} × ${answer.height}${earlier}` : (error ?? name));
  $("caption").classList.toggle("fault", Boolean(error));
  say("picked", current.picked?.label && `${current.picked.label}, ${percent(current.picked.score)}`);
  say("warning", answer?.warning && `Warning: ${answer.warning}.`);
  $("picture").ariaLabel = `${name}: ${$("headline").textContent}`;
  $("facts").replaceChildren(
    ...(answer ? reading.facts(answer) : []).flatMap(([key, value]) => [
      element("dt", {}, key),
      element("dd", {}, value),
    ]),
  );
  show("spinner", !answer && !error);
  show("broken", error);
  show("strip", items.length > 1);
  $("save-picture").disabled = !answer;
  renderThreshold(reading);
  renderRows(reading, rows);
  renderHeat(reading, rows);
  renderProgress();
  repaint();
}

function renderProgress() {
  const failed = items.filter((item) => item.error),
    waiting = items.filter((item) => !item.answer).length - failed.length;
  $("save-csv").disabled = waiting === items.length;
  setText(
    "progress",
    waiting
      ? `${items.length - waiting} of ${items.length} images are done.`
      : `The CSV covers all ${items.length} images.`,
  );
  $("progress").ariaBusy = waiting > 0;
  show("progress", items.length > 1);
  show("faults", failed.length && items.length > 1);
  setText("faults-count", `${counted(failed.length, "file")} of ${items.length} could not be read`);
  const lines = failed.map(({ name, file, error }) => `${name}: ${error.replace(`${file.name}: `, "")}`);
  $("fault-names").replaceChildren(...lines.map((line) => element("li", {}, line)));
}

function renderThreshold({ card, chosenThreshold, thresholdHint }) {
  const own = [card.threshold ?? 0].flat();
  const threshold = chosenThreshold ?? own.reduce((sum, each) => sum + each) / own.length;
  const text = chosenThreshold === null && new Set(own).size > 1 ? "each tag’s own" : percent(threshold);
  show("threshold-part", thresholdHint);
  setText("threshold-hint", thresholdHint ?? "");
  $("threshold").value = Math.round(threshold * 100);
  $("threshold").ariaValueText = $("threshold-value").textContent = text;
  $("threshold-reset").disabled = chosenThreshold === null;
}

function renderRows({ card, hidden, onePerImage }, rows) {
  const fixed = Boolean(onePerImage); // hiding a classifier's best class would pass its second off as the answer
  resizeList($("rows"), rows.length, "row");
  rows.forEach(({ index, text, fill, faint }, at) => {
    const row = $("rows").children[at];
    Object.assign(row.querySelector("input"), {
      value: index,
      checked: !hidden.has(index),
      hidden: fixed,
      disabled: fixed,
    });
    row.querySelector(".name").textContent = card.classes[index];
    row.querySelector(".value").textContent = hidden.has(index) ? `${text} hidden`.trim() : text;
    row.classList.toggle("faint", faint);
    row.style.setProperty("--colour", fixed ? "var(--accent)" : card.colours[index]);
    row.style.setProperty("--fill", `${fill * 100}%`);
  });
  show("rows-hint", rows.length && !fixed);
}

// The current image's heat, if it is wanted: { heat, caption } once it has come, or { error }.
function currentHeat() {
  if (!$("heat").checked) return undefined;
  const own = current.reading?.heat(current.answer);
  return own ? { heat: heatLayer(own), caption: OWN_HEAT } : current.heats.get(current.heatClass);
}

function renderHeat(reading, rows) {
  const item = current,
    classes = rows.filter((row) => row.fill).map((row) => row.index),
    menu = $("heat-class");
  const explains = reading.card.explains && reading === served && !reading.asksOwnThreshold;
  if (!classes.includes(item.heatClass)) item.heatClass = classes[0];
  const options = classes.map((index) => new Option(reading.card.classes[index], index));
  if (options.map(({ text }) => text).join() !== [...menu.options].map(({ text }) => text).join())
    menu.replaceChildren(...options);
  menu.value = item.heatClass;
  if (explains && $("heat").checked && classes.length && !currentHeat()) {
    const wanted = {};
    item.heats.set(item.heatClass, wanted);
    post(reading, `explain?index=${item.heatClass}`, item.file)
      .then(
        ({ heat, caption }) => Object.assign(wanted, { heat: heatLayer(heat), caption }),
        (error) => (wanted.error = error.message),
      )
      .then(render);
  }
  const { heat, caption, error } = currentHeat() ?? {};
  const hasOwn = item.reading?.heat(item.answer);
  const idle = hasOwn ? OWN_HEAT : item.answer && !classes.length ? "Grad-CAM: nothing found" : "Grad-CAM";
  setText(
    "heat-hint",
    error ?? (heat ? `${caption}; brighter is stronger` : currentHeat() ? "Grad-CAM: working…" : idle),
  );
  show("heat-part", explains || hasOwn || heat);
  show("heat-class", explains && $("heat").checked && classes.length > 1);
}

// ---- The picture

let inView = {}; // only this picture is kept decoded
function repaint() {
  const answer = current?.answer,
    stage = $("stage"),
    canvas = $("picture");
  if (answer !== inView.answer) {
    const next = (inView = { answer });
    if (answer) decoded(answer.picture).then((picture) => repaint((next.picture = picture)));
  }
  show("picture", inView.picture);
  if (!inView.picture) return;
  stage.style.setProperty("--shape", answer.width / answer.height);
  const fit = Math.min(stage.clientWidth / answer.width, stage.clientHeight / answer.height);
  const unit = Math.min(2, devicePixelRatio);
  paint(canvas, current, inView.picture, { heat: currentHeat()?.heat, scale: fit * unit, unit });
  canvas.style.width = `${canvas.width / unit}px`;
}
new ResizeObserver(() => requestAnimationFrame(repaint)).observe($("stage"));

// ---- What the visitor does

function on(id, type, change) {
  $(id).addEventListener(type, (event) => {
    change(event.target, event);
    render();
  });
}
on("threshold", "input", (slider) => (shownReading().chosenThreshold = slider.value / 100));
on("threshold-reset", "click", () => {
  shownReading().chosenThreshold = null;
  $("threshold").focus();
});
on("rows", "change", (box) => shownReading().hidden[box.checked ? "delete" : "add"](Number(box.value)));
on("heat", "change", () => currentHeat()?.error && current.heats.clear());
on("heat-class", "change", (menu) => (current.heatClass = Number(menu.value)));
on("picture", "click", (canvas, { offsetX, offsetY }) => {
  const scale = current.answer.width / canvas.clientWidth,
    boxed = current.reading.shown(current.answer).filter((found) => found.box);
  current.picked = thingAt(boxed, offsetX * scale, offsetY * scale, TAP_REACH * scale);
});
$("clear").addEventListener("click", () => {
  [items, current] = [[], undefined];
  $("thumbnails").replaceChildren();
  render();
  $("start").querySelector("button").focus();
});
$("save-picture").addEventListener("click", () => savePicture(current, inView.picture, currentHeat()?.heat));
$("save-csv").addEventListener("click", () => saveTable(items.filter((item) => item.answer || item.error)));

takeImages(add, () => items.length);
server.connect();
