// The picture and the table, as files.

import { element } from "../shared/dom.js";
import { blankCanvas } from "../shared/drawing.js";
import { paint } from "./painting.js";

function download(blob, name) {
  const link = element("a", { href: URL.createObjectURL(blob), download: name });
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}

export function savePicture(item, picture, heat) {
  const canvas = blankCanvas(1, 1),
    name = item.file.name.replace(/\.[^.]*$/, "");
  const longest = Math.max(picture.width, picture.height, 640); // a tiny image has no room for labels
  const scale = longest / Math.max(item.answer.width, item.answer.height);
  paint(canvas, item, picture, { heat, scale, unit: Math.max(1, longest / 900), withLegend: true });
  canvas.toBlob((blob) => download(blob, `${name}-answer.png`));
}

// A spreadsheet would run a name that starts like a formula, unless an apostrophe comes first.
function cell(value) {
  if (typeof value === "number") return `${Number(value.toFixed(4))}`;
  return value ? `"${value.replace(/^(?=\s*[=+\-@]|[\t\r])/, "'").replaceAll('"', '""')}"` : "";
}

function rowsOf({ name, answer, error, reading }) {
  if (!answer) return [{ image: name, note: error }];
  const own = { image: name, model: reading.card.name, ...Object.fromEntries(reading.facts(answer)) };
  const numbers = (found) =>
    Object.fromEntries(Object.entries(reading.columns).map(([column, read]) => [column, read(found)]));
  const rows = reading.shown(answer).map((found) => ({ label: found.label, ...own, ...numbers(found) }));
  return rows.length ? rows : [{ ...own, note: reading.headline(answer) }];
}

export function saveTable(items) {
  const answered = items.filter((item) => item.answer),
    readings = new Set(answered.map((item) => item.reading));
  const own = answered.flatMap(({ reading, answer }) => [
    ...reading.facts(answer).map(([name]) => name),
    ...Object.keys(reading.columns),
  ]);
  const columns = [...new Set(["image", ...(readings.size > 1 ? ["model"] : []), "label", ...own, "note"])];
  const rows = items.flatMap(rowsOf).map((row) => columns.map((column) => row[column]));
  const lines = [columns, ...rows].map((row) => `${row.map(cell).join()}\r\n`);
  download(new Blob(["\ufeff", ...lines], { type: "text/csv" }), "predictions.csv"); // the mark tells Excel that it is UTF-8
}
