// Taking images in: dropped, pasted, chosen or photographed.

import { $, notify } from "../shared/dom.js";
import { blankCanvas } from "../shared/drawing.js";

async function filesUnder(entry) {
  if (entry.name.startsWith(".")) return [];
  if (entry.isFile)
    return [
      Object.assign(await new Promise((got, failed) => entry.file(got, failed)), { path: entry.fullPath.slice(1) }),
    ];
  const reader = entry.createReader(),
    children = [];
  for (let more; (more = await new Promise((got, failed) => reader.readEntries(got, failed))).length;)
    children.push(...more);
  children.sort((a, b) => a.name.localeCompare(b.name, undefined, { numeric: true }));
  return (await Promise.all(children.map(filesUnder))).flat();
}

// `add` gets each list of files. `count` says how many images the page has.
export function takeImages(add, count) {
  addEventListener("dragover", (event) => {
    event.preventDefault();
    document.body.classList.add("dropping");
  });
  addEventListener("dragleave", () => document.body.classList.remove("dropping"));
  addEventListener("drop", async (event) => {
    event.preventDefault();
    document.body.classList.remove("dropping");
    const dropped = [...event.dataTransfer.items].filter((each) => each.kind === "file");
    if (!dropped.length) return notify("That was a link or text. Save the image, then drop its file here.");
    const lists = dropped.map((each) =>
      each.webkitGetAsEntry()?.isDirectory ? filesUnder(each.webkitGetAsEntry()) : each.getAsFile(),
    );
    add((await Promise.all(lists)).flat());
  });
  addEventListener("paste", (event) => add(event.clipboardData.files));
  for (const input of [$("files"), $("phone-camera")]) {
    input.addEventListener("change", () => {
      add(input.files);
      input.value = ""; // so that the same file may be chosen again
    });
  }
  for (const button of document.querySelectorAll(".choose")) button.addEventListener("click", () => $("files").click());
  for (const button of document.querySelectorAll(".photograph")) button.addEventListener("click", openCamera);

  // A phone has a better camera of its own, and browsers lend a live one only to localhost and HTTPS.
  const video = $("camera").querySelector("video");
  async function openCamera() {
    if (!navigator.mediaDevices || matchMedia("(pointer: coarse)").matches) return $("phone-camera").click();
    try {
      video.srcObject = await navigator.mediaDevices.getUserMedia({ video: { width: { ideal: 1920 } } });
      await video.play();
      $("camera").showModal();
    } catch {
      notify("There is no camera, or this page may not use it.");
    }
  }
  $("camera").addEventListener("close", () => video.srcObject.getTracks().forEach((track) => track.stop()));
  $("shutter").addEventListener("click", () => {
    const frame = blankCanvas(video.videoWidth, video.videoHeight);
    frame.getContext("2d").drawImage(video, 0, 0);
    frame.toBlob((blob) => add([new File([blob], `photo-${count() + 1}.jpg`)]), "image/jpeg", 0.95);
  });
}
