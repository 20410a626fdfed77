// How a model's answers are read. The server sends every candidate, so the threshold moves without asking again.

import { counted, percent } from "../shared/dom.js";
import { tintLayer } from "./layers.js";

const MOST_TAG_ROWS = 12,
  MOST_EMPTY_ROWS = 8;
const SCORE = { score: (found) => found.score };
const CORNERS = Object.fromEntries(["x0", "y0", "x1", "y1"].map((name, at) => [name, (found) => found.box?.[at]]));

// One model, with the visitor's choices for it. An answer is only ever read by the model that gave it.
class Reading {
  chosenThreshold = null; // null leaves it to the model
  hidden = new Set(); // classes
  columns = SCORE; // the CSV's numbers

  constructor(card) {
    this.card = card;
  }

  passes(found) {
    const { threshold } = this.card,
      own = Array.isArray(threshold) ? threshold[found.index] : (threshold ?? 0);
    return found.score === undefined || found.score >= (this.chosenThreshold ?? own);
  }

  isShown(found) {
    return this.passes(found) && !this.hidden.has(found.index);
  }

  // What is drawn and saved.
  shown(answer) {
    return this.candidates(answer).filter((found) => this.isShown(found));
  }

  headline(answer) {
    const hidden = this.candidates(answer).filter((found) => this.passes(found) && this.hidden.has(found.index)).length;
    return this.summary(this.shown(answer), answer) + (hidden ? `, ${hidden} hidden` : "");
  }

  // The side panel's list. A hidden class is in it even where this image has none.
  rows(answer) {
    const rows = this.ownRows(answer),
      absent = [...this.hidden].filter((index) => !rows.some((row) => row.index === index));
    return [...rows, ...absent.map((index) => ({ index, text: "", fill: 0, faint: true }))];
  }

  ownRows() {
    return [];
  }

  scoreRow(found, amount = found.score) {
    return { index: found.index, text: percent(amount), fill: amount, faint: !this.isShown(found) };
  }

  facts() {
    return [];
  }

  heat() {}

  tint() {}
}

class Objects extends Reading {
  thresholdHint = "Lower it to find more objects.";
  columns = { ...SCORE, ...CORNERS };
  purpose = this.card.task === "instances" ? "Finds and outlines objects" : "Finds objects";
  candidates = (answer) => answer.objects;
  summary = (shown) => (shown.length ? counted(shown.length, "object") : "No objects");

  ownRows({ objects }) {
    const counts = new Map(objects.map(({ index }) => [index, 0]));
    for (const { index } of objects.filter((found) => this.passes(found))) counts.set(index, counts.get(index) + 1);
    const most = Math.max(1, ...counts.values());
    return [...counts]
      .filter(([, count]) => count > 0 || counts.size <= MOST_EMPTY_ROWS)
      .map(([index, count]) => ({
        index,
        text: `${count}`,
        fill: count / most,
        faint: !count || this.hidden.has(index),
      }));
  }
}

class Ranking extends Reading {
  purpose = "Classifies images";
  thresholdHint = "A lower score counts as unsure.";
  onePerImage = true;
  candidates = (answer) => answer.top.slice(0, 1);
  summary = (shown) => shown[0]?.label ?? "Unsure";
  ownRows = (answer) => answer.top.map((found) => this.scoreRow(found));
}

class Tags extends Reading {
  purpose = "Tags images";
  thresholdHint = "Lower it to get more tags.";
  candidates = (answer) => answer.tags;
  summary = (shown) => (shown.length ? counted(shown.length, "tag") : "No tags");
  ownRows = (answer) =>
    answer.tags
      .filter((found, rank) => rank < MOST_TAG_ROWS || this.passes(found))
      .map((found) => this.scoreRow(found));
}

class LabelMap extends Reading {
  purpose = "Labels every pixel";
  columns = { share: (found) => found.share };
  candidates = (answer) => answer.classes;
  summary = (shown) => counted(shown.length, "class", "classes");
  ownRows = (answer) => answer.classes.map((found) => this.scoreRow(found, found.share));
}

// The regions are those at the model's own threshold. Another one moves the verdict and the tint.
class Anomaly extends Reading {
  purpose = "Finds anomalies";
  thresholdHint = "Lower it to catch fainter anomalies.";
  columns = { region_score: SCORE.score, ...CORNERS };
  asksOwnThreshold = true;
  candidates = (answer) => answer.regions;
  facts = (answer) => [
    ["score", answer.score.toFixed(3)],
    ["anomalous", this.passes(answer) ? "yes" : "no"],
  ];
  heat = (answer) => answer.heat;

  summary(shown, answer) {
    if (!this.passes(answer)) return "Good";
    return shown.length ? `Anomalous, in ${counted(shown.length, "region")}` : "Anomalous";
  }

  tint(answer) {
    return tintLayer(answer.heat, this.chosenThreshold ?? this.card.threshold);
  }
}

const READINGS = {
  classify: Ranking,
  tag: Tags,
  segment: LabelMap,
  detect: Objects,
  instances: Objects,
  anomaly: Anomaly,
};

export const readingFor = (card) => new READINGS[card.task](card);
