// Draws boxes and zones over a video or an image. All coordinates are fractions of the frame.

const OVERLAY_FONT_PX = 13;
const getBoxCorners = ([left, top, right, bottom]) => [[left, top], [right, top], [right, bottom], [left, bottom]];
const listZoneShapes = (zones) => Object.entries(zones ?? {}).map(([label, points]) => ({ className: "zone", label, points }));
const createBoxShape = (box, label) => ({ className: "box", label, points: getBoxCorners(box) });

/** Returns the box shapes at `seconds`, from sorted `frames` of [start, end, [[left, top, right, bottom, label], ...]]. */
function findBoxShapes(frames, seconds) {
  const [startS, , boxes] = frames[bisect(0, frames.length, (i) => frames[i][1] > seconds)] ?? [];
  return startS <= seconds ? boxes.map((box) => createBoxShape(box, box[4])) : [];
}

/** `svg` covers the same rectangle as the media, which has `object-fit: contain`. */
class FrameOverlay {
  #media;
  #shapes = [];
  #size = [0, 0];
  #renderedKey;

  constructor(svg) {
    this.svg = svg;
    new ResizeObserver(() => this.#render()).observe(svg);
    for (const type of ["load", "loadedmetadata"]) svg.parentElement.addEventListener(type, () => this.#render(), { capture: true });
  }

  /** A shape is { className, points, label }, with `hasVertices` to show its points. */
  draw(media, shapes) {
    this.#media = media;
    this.#shapes = shapes;
    this.#render();
  }

  /** Returns the frame coordinates of a pointer event. */
  getPoint({ clientX, clientY }) {
    const { x, y } = new DOMPoint(clientX, clientY).matrixTransform(this.svg.getScreenCTM().inverse());
    return [x, y].map((value, axis) => Number(clamp(value / this.#size[axis], 0, 1).toFixed(4)));
  }

  #appendElement(tagName, attributes) {
    const element = this.svg.appendChild(document.createElementNS(this.svg.namespaceURI, tagName));
    for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
    return element;
  }

  #render() {
    const { svg } = this;
    const media = this.#media;
    const mediaSize = [media?.videoWidth || media?.naturalWidth, media?.videoHeight || media?.naturalHeight];
    // One SVG unit is one CSS pixel, so that text has a constant size.
    const scale = Math.min(svg.clientWidth / mediaSize[0], svg.clientHeight / mediaSize[1]) || 0;
    const [width, height] = (this.#size = mediaSize.map((side) => side * scale || 0));
    const key = JSON.stringify([width, height, this.#shapes]);
    if (key === this.#renderedKey) return;
    this.#renderedKey = key;
    svg.replaceChildren();
    if (!scale) return;
    svg.setAttribute("viewBox", `0 0 ${width} ${height}`);
    for (const { className, points, label, hasVertices } of this.#shapes) {
      const pixels = points.map(([x, y]) => [x * width, y * height]);
      this.#appendElement("polygon", { class: className, points: pixels.join(" ") });
      if (hasVertices) for (const [cx, cy] of pixels) this.#appendElement("circle", { cx, cy, r: 5 });
      if (!label) continue;
      const [x, y] = pixels.reduce((topmost, pixel) => (pixel[1] < topmost[1] ? pixel : topmost));
      const position = { x, y: Math.max(OVERLAY_FONT_PX, y - 4), "text-anchor": x > 0.8 * width ? "end" : "start" };
      this.#appendElement("text", { ...position, "font-size": OVERLAY_FONT_PX }).textContent = label;
    }
  }
}
