// The picture, with zoom and pan. One pointer edits; two fingers, Space or another mouse button move the view.

const LEAST_ZOOM = 0.5,
  LARGEST_PIXEL = 40;

export class Viewer {
  showsLabels = true;
  #pointers = new Map();
  #gesture; // "edit" or "move"
  #spaceHeld = false;
  #frame;

  constructor(canvas) {
    this.canvas = canvas;
    new ResizeObserver(() => this.fit()).observe(canvas);
    canvas.addEventListener("pointerdown", (event) => this.#down(event));
    canvas.addEventListener("pointermove", (event) => this.#move(event));
    for (const type of ["pointerup", "pointercancel"]) canvas.addEventListener(type, (event) => this.#up(event));
    canvas.addEventListener("pointerleave", () => this.#hover(undefined));
    canvas.addEventListener("contextmenu", (event) => event.preventDefault());
    canvas.addEventListener(
      "wheel",
      (event) => {
        event.preventDefault();
        this.zoom(Math.exp(-event.deltaY * (event.deltaMode ? 0.05 : 0.002)), this.#place(event));
      },
      { passive: false },
    );
    for (const type of ["keydown", "keyup"])
      addEventListener(type, ({ key }) => key === " " && (this.#spaceHeld = type === "keydown"));
    addEventListener("blur", () => (this.#spaceHeld = false));
  }

  get isEditing() {
    return this.#gesture === "edit";
  }

  show(picture, editor) {
    const sameImage = this.editor?.image.id === editor.image.id;
    Object.assign(this, { picture, editor, showsLabels: true });
    this.#gesture = undefined;
    if (!sameImage) this.fit();
    this.#paint(); // at once, so that no key can act on an image that is not yet on screen
  }

  fit() {
    const { clientWidth: width, clientHeight: height } = this.canvas,
      image = this.editor?.image;
    if (!image || !width) return;
    const scale = (this.fitted = Math.min((width - 16) / image.width, (height - 16) / image.height));
    this.view = {
      scale,
      left: (width - image.width * scale) / 2,
      top: (height - image.height * scale) / 2,
      width,
      height,
    };
    this.draw();
  }

  zoom(factor, { x, y } = { x: this.view.width / 2, y: this.view.height / 2 }) {
    const { scale: before, left, top } = this.view;
    const scale = Math.max(LEAST_ZOOM * this.fitted, Math.min(before * factor, Math.max(LARGEST_PIXEL, this.fitted)));
    this.view = { ...this.view, scale, left: x - ((x - left) * scale) / before, top: y - ((y - top) * scale) / before };
    this.pan(0, 0);
  }

  // Some of the image always stays in the middle.
  pan(across, down) {
    const { scale, left, top, width, height } = this.view,
      { image } = this.editor;
    const kept = (offset, room, side) => Math.max(room / 2 - side * scale, Math.min(offset, room / 2));
    this.view = {
      ...this.view,
      left: kept(left + across, width, image.width),
      top: kept(top + down, height, image.height),
    };
    this.draw();
  }

  draw() {
    this.#frame ??= requestAnimationFrame(() => this.#paint());
  }

  #paint() {
    cancelAnimationFrame(this.#frame);
    this.#frame = undefined;
    if (!this.view) return;
    const { canvas, view, editor } = this,
      pen = canvas.getContext("2d"),
      density = Math.min(2, devicePixelRatio);
    Object.assign(canvas, { width: Math.round(view.width * density), height: Math.round(view.height * density) });
    pen.scale(density, density);
    Object.assign(pen, { imageSmoothingEnabled: view.scale < 6, imageSmoothingQuality: "high" });
    pen.drawImage(this.picture, view.left, view.top, editor.image.width * view.scale, editor.image.height * view.scale);
    if (this.showsLabels) editor.draw(pen, view);
    canvas.style.cursor = editor.cursor ?? "grab";
  }

  #place({ clientX, clientY }) {
    const { left, top } = this.canvas.getBoundingClientRect();
    return { x: clientX - left, y: clientY - top };
  }

  // In the image's pixels. `pixel` is the size of one of the screen's.
  #point(event) {
    const { x, y } = this.#place(event),
      { scale, left, top } = this.view;
    return { x: (x - left) / scale, y: (y - top) / scale, pixel: 1 / scale, touch: event.pointerType === "touch" };
  }

  #hover(point) {
    this.editor?.hover?.(point);
    this.draw();
  }

  #down(event) {
    if (!this.view) return;
    this.canvas.setPointerCapture(event.pointerId);
    this.#pointers.set(event.pointerId, this.#place(event));
    if (this.isEditing) this.editor.cancel();
    const edits =
      this.#pointers.size === 1 &&
      event.button === 0 &&
      !this.#spaceHeld &&
      this.editor.down?.(this.#point(event), event);
    this.#gesture = edits ? "edit" : "move";
    this.showsLabels ||= edits;
    this.draw();
  }

  #move(event) {
    if (!this.view) return;
    if (!this.#pointers.has(event.pointerId)) return this.#hover(this.#point(event));
    const before = this.#span();
    this.#pointers.set(event.pointerId, this.#place(event));
    if (this.isEditing) {
      this.editor.drag(this.#point(event));
      return this.draw();
    }
    const after = this.#span();
    this.pan(after.x - before.x, after.y - before.y);
    if (before.length && after.length) this.zoom(after.length / before.length, after);
  }

  #span() {
    const [a, b = a] = this.#pointers.values();
    return { x: (a.x + b.x) / 2, y: (a.y + b.y) / 2, length: Math.hypot(a.x - b.x, a.y - b.y) };
  }

  #up(event) {
    this.#pointers.delete(event.pointerId);
    const wasEditing = this.isEditing;
    this.#gesture = undefined;
    if (wasEditing) event.type === "pointerup" ? this.editor.up() : this.editor.cancel();
    this.draw();
  }
}
