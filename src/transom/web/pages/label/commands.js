// All that the visitor can do, as `offerActions` takes it. An action's `step` asks the server; its `run` does not.

import { $, counted } from "../shared/dom.js";
import { brush } from "./brush.js";
import { CLASS_KEYS } from "./classes.js";

const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const PAN_STEP = 60,
  NUDGE = 3; // in the screen's pixels

export function allActions({ project, session, viewer, grid, classes, pickClass, save, saveAndGoOn }) {
  function onArrow({ shiftKey }, key) {
    const [across, down] = ARROWS[key],
      step = NUDGE / viewer.view.scale;
    if (grid.tiles) grid.moveFocus(across, down);
    else if (session.editor.picked) session.editor.nudge(across * step, down * step, shiftKey);
    else viewer.pan(-across * PAN_STEP, -down * PAN_STEP);
  }

  const hasImage = () => session.image && !grid.tiles && !session.refused;
  const hasPicked = () => hasImage() && session.editor.picked;
  const inGrid = () => grid.tiles;
  const isTraining = () => project.status.training.state === "running";

  function saveText() {
    if (session.image?.label && !session.touched) return session.order === "review" ? "It is right" : "Next";
    const { classes: names, boxes } = session.editor?.label ?? {};
    const nothing = { boxes: !boxes?.length && "No objects", tags: !names?.length && "No tags" }[project.card.kind];
    return nothing || (session.showsGuess ? "Accept" : "Save");
  }

  return [
    {
      keys: CLASS_KEYS,
      hint: "1 to 0",
      name: "Choose one of the first ten classes",
      run: (_, key) => pickClass(classes.all[CLASS_KEYS.indexOf(key)]?.name),
    },
    { keys: ["/"], name: "Add or find a class", run: () => $("class-name").focus() },
    {
      keys: ["c"],
      name: "Rename and merge classes",
      place: "class-actions",
      text: () => "Edit",
      shown: () => classes.all.length,
      run: () => classes.edit(),
    },

    {
      keys: ["z"],
      name: "Undo",
      place: "steps",
      enabled: () => session.undos.length && !inGrid(),
      step: () => session.undo(),
    },
    { keys: ["Z", "y"], name: "Redo an edit", enabled: () => session.redos.length, step: () => session.redo() },
    {
      keys: ["b"],
      name: "Back",
      place: "steps",
      shown: () => !inGrid(),
      enabled: () => session.canGoBack,
      step: () => session.back(),
    },
    {
      keys: ["s"],
      name: "Skip",
      place: "steps",
      shown: () => !inGrid(),
      enabled: hasImage,
      step: () => session.skip(),
    },
    {
      keys: ["Enter"],
      name: "Save, and go to the next image",
      place: "steps",
      main: true,
      text: saveText,
      shown: () => !inGrid(),
      enabled: () => hasImage() && session.editor.isSavable && classes.all.length,
      step: saveAndGoOn,
    },
    {
      keys: ["o"],
      name: "In a conflict, keep the other label",
      place: "conflict-actions",
      text: () => "Keep this one",
      shown: () => session.refused,
      step: () => session.settleConflict(false),
    },
    {
      keys: ["m"],
      name: "In a conflict, replace it with mine",
      place: "conflict-actions",
      text: () => "Replace it with mine",
      shown: () => session.refused,
      step: () => session.settleConflict(true),
    },

    {
      kinds: ["classes"],
      keys: ["g"],
      name: "Label like images at once",
      place: "tools",
      text: () => "Like images",
      shown: () => !inGrid(),
      enabled: () => hasImage() && !session.image.held_out && !session.image.label,
      step: () => grid.open(),
    },
    {
      kinds: ["classes"],
      keys: ["a"],
      name: "Tick all like images, or none",
      place: "tools",
      text: () => "All or none",
      shown: inGrid,
      run: () => grid.tickAllOrNone(),
    },
    {
      kinds: ["classes"],
      keys: ["Escape", "g"],
      name: "Leave the like images",
      place: "steps",
      text: () => "Cancel",
      shown: inGrid,
      run: () => grid.close(),
    },
    {
      kinds: ["classes"],
      keys: ["Enter"],
      name: "Confirm the ticked images",
      place: "steps",
      main: true,
      text: () => inGrid() && `Confirm ${counted(grid.ticked.length, "image")}`,
      shown: inGrid,
      enabled: () => inGrid() && grid.name && grid.ticked.length,
      step: () => grid.confirm(),
    },

    {
      kinds: ["boxes"],
      keys: ["Delete", "Backspace", "d"],
      name: "Delete the picked box",
      place: "tools",
      text: () => "Delete",
      enabled: hasPicked,
      run: () => session.editor.remove(),
    },
    {
      kinds: ["boxes"],
      keys: ["n"],
      name: "Add a box in the middle",
      enabled: () => hasImage() && session.active,
      run: () => session.editor.addInMiddle(),
    },
    {
      kinds: ["boxes"],
      keys: [".", ","],
      hint: ". and ,",
      name: "Pick the next or the previous box",
      enabled: hasImage,
      run: (_, key) => session.editor.pickNext(key === "." ? 1 : -1),
    },
    {
      kinds: ["boxes"],
      keys: ["Escape"],
      name: "Let go of the picked box",
      enabled: hasPicked,
      run: () => (session.editor.picked = undefined),
    },

    {
      kinds: ["masks"],
      keys: ["e"],
      name: "Eraser",
      place: "tools",
      pressed: () => brush.erases,
      run: () => (brush.erases = !brush.erases),
    },
    {
      kinds: ["masks"],
      keys: ["q", "["],
      name: "A thinner brush",
      place: "tools",
      text: () => "Thinner",
      repeats: true,
      run: () => (brush.radius = Math.max(1, brush.radius / 1.4)),
    },
    {
      kinds: ["masks"],
      keys: ["w", "]"],
      name: "A wider brush",
      place: "tools",
      text: () => "Wider",
      repeats: true,
      run: () => (brush.radius = Math.min(200, brush.radius * 1.4)),
    },
    {
      kinds: ["masks"],
      keys: ["l"],
      name: "Save, and see what the model makes of this image",
      place: "tools",
      text: () => "Learn",
      enabled: () => hasImage() && session.touched && session.editor.isSavable,
      step: save,
    },
    {
      kinds: ["tags", "boxes", "masks"],
      keys: ["a"],
      name: "Take the model’s guess",
      place: "tools",
      text: () => "Take guess",
      enabled: () => hasImage() && session.image.guess && !session.showsGuess,
      run: () => session.takeGuess(),
    },
    {
      kinds: ["tags", "boxes", "masks"],
      keys: ["x"],
      name: "Clear",
      place: "tools",
      enabled: hasImage,
      run: () => session.replaceLabel(undefined),
    },
    {
      kinds: ["boxes", "masks"],
      keys: ["h"],
      name: "Hide the labels",
      place: "tools",
      text: () => "Hide",
      pressed: () => !viewer.showsLabels,
      enabled: hasImage,
      run: () => (viewer.showsLabels = !viewer.showsLabels),
    },

    {
      keys: Object.keys(ARROWS),
      hint: "arrows",
      name: "Pan, or move the picked box; with Shift, resize it",
      repeats: true,
      enabled: () => session.image,
      run: onArrow,
    },
    {
      keys: ["+", "=", "-"],
      hint: "+ and −",
      name: "Zoom, as the wheel or a pinch does",
      repeats: true,
      enabled: hasImage,
      run: (_, key) => viewer.zoom(key === "-" ? 0.8 : 1.25),
    },
    {
      keys: [" "],
      hint: "Space",
      name: "Hold it and drag to pan",
      enabled: () => document.activeElement === document.body,
      repeats: true,
      run: () => {},
    },
    {
      keys: ["f"],
      name: "Fit the image",
      place: "tools",
      text: () => "Fit",
      shown: () => !inGrid(),
      enabled: hasImage,
      run: () => viewer.fit(),
    },

    {
      keys: ["r"],
      name: "Review likely mistakes",
      place: "modes",
      text: () => `Review${project.status.to_review ? ` ${project.status.to_review}` : ""}`,
      pressed: () => session.order === "review",
      enabled: () => project.status.labelled && !inGrid(),
      step: () => session.setOrder(session.order === "review" ? "chosen" : "review"),
    },
    {
      keys: ["u"],
      name: "At the end, offer the images that were left out",
      place: "empty-actions",
      text: () =>
        project.status.skipped
          ? `Show the ${project.status.skipped} skipped`
          : `Show ${counted(project.status.near_copies, "near copy", "near copies")}`,
      shown: () => !session.image && session.order === "chosen" && project.status.skipped + project.status.near_copies,
      step: () => project.ask("offer-again", "POST").then(() => session.next()),
    },
    {
      keys: ["T"],
      name: "Train a full model",
      place: "train-actions",
      text: () => "Train",
      shown: () => !isTraining(),
      enabled: () => project.status.labelled > 1,
      step: () => project.ask("training", "POST", { minutes: Number($("minutes").value) || null }),
    },
    {
      keys: ["T"],
      name: "Stop training",
      place: "train-actions",
      shown: isTraining,
      step: () => project.ask("training", "DELETE"),
    },
    { keys: ["?"], name: "Keys", place: "modes", run: () => $("help").showModal() },
  ];
}
