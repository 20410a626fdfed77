// How the work stands: the counts, the model's score, and any full training.

import { $, counted, element, say, setText, show } from "../shared/dom.js";

const METRICS = {
  top1: "accuracy",
  balanced_top1: "balanced accuracy",
  map: "mean AP",
  box_ap: "box AP",
  miou: "mIoU",
};
const WIDEST_SAID = 30; // points
const whole = (value) => `${Math.round(value)}`;
const signed = (value) => `${value < 0 ? "−" : "+"}${whole(Math.abs(value))}`;

function trendText({ verdict, labels: [earlier, later], interval: [low, high] }) {
  const opening = {
    helps: "More labels still help.",
    level: "More labels have stopped helping.",
    unclear: "Too early to tell whether more labels help.",
  }[verdict];
  if (high - low > WIDEST_SAID) return opening;
  return `${opening} From ${earlier} to ${later} labels, the score moved by between ${signed(low)} and ${signed(high)}.`;
}

function renderScore({ score, trend, model, scored_from }, kind) {
  const learnt =
    model.labels === null
      ? "no guesses yet"
      : model.labels
        ? `knows ${counted(model.labels, "image")}`
        : "as it was trained";
  setText("learning", model.error ? "stopped" : model.behind ? "learning…" : learnt);
  show("score-part", score);
  show("class-scores", score);
  say("trend", score && trend && trendText(trend));
  $("score-note").classList.toggle("fault", Boolean(model.error));
  if (model.error) return setText("score-note", `Labels are still saved, but the model cannot learn: ${model.error}`);
  if (!score)
    return setText(
      "score-note",
      `After ${scored_from} labels, some images come without a guess. They never train, and they give the score.`,
    );
  const [low, high] = score.interval;
  setText("score", whole(score.value));
  setText("metric", METRICS[score.metric] ?? score.metric);
  setText(
    "score-note",
    `Between ${whole(low)} and ${whole(high)}, with 95% confidence, on ${kind === "masks" ? "the painted pixels of " : ""}${score.images} images that it never trains on.`,
  );
  for (const [name, value] of Object.entries({ low, high, value: score.value }))
    $("interval").style.setProperty(`--${name}`, `${value}%`);
  const weakestFirst = Object.entries(score.classes)
    .filter(([, value]) => value !== null)
    .sort((a, b) => a[1] - b[1]);
  $("by-class").replaceChildren(
    ...weakestFirst.flatMap(([name, value]) => [element("dt", {}, name), element("dd", {}, whole(value))]),
  );
}

function renderTraining({ state, run, progress, score, lines = [] }) {
  const scored =
    score &&
    ` Its ${METRICS[score.metric] ?? score.metric} is ${whole(score.value)}, between ${score.interval.map(whole).join(" and ")}.`;
  const words = {
    running: `Training into ${run}`,
    finished: `The model is in ${run}.${scored}`,
    stopped: `Stopped. The run so far is in ${run}`,
    failed: "Training failed.",
  };
  say("train-state", words[state]);
  $("train-state").classList.toggle("fault", state === "failed");
  say("train-lines", lines.slice(-2).join("\n"));
  show("train-progress", state === "running");
  show("minutes", state !== "running");
  if (progress && progress < 1) $("train-progress").value = progress;
  else $("train-progress").removeAttribute("value");
}

export function renderStanding(status, kind) {
  const { labelled, left, skipped, unreadable } = status,
    number = (count) => count.toLocaleString("en");
  setText(
    "counts",
    [`${number(labelled)} labelled`, `${number(left)} to go`, skipped && `${number(skipped)} skipped`]
      .filter(Boolean)
      .join(" · "),
  );
  show("faults", unreadable.count);
  setText("faults-count", `${counted(unreadable.count, "file")} could not be read`);
  $("fault-names").replaceChildren(...unreadable.first.map((line) => element("li", {}, line)));
  renderScore(status, kind);
  renderTraining(status.training);
}
