// The interactive score curve: its visible range, and clicks, drags and wheel events on it.

const MIN_VIEW_S = 4;
const DRAG_THRESHOLD_PX = 5;

class Curve {
  /** The visible range in seconds, as { from, to }. */
  view = null;
  drawPlayhead = () => {};
  #pointer = null;

  /**
   * `handlers.getExtent()` returns the [from, to] within which the view must stay. The other handlers are
   * `onClick(seconds, isOnMarkBar)`, `onDrag(from, to)`, `onDragEnd(seconds)` and `onViewChange()`.
   */
  constructor(canvas, plot, handlers) {
    Object.assign(this, { canvas, plot, handlers });
    canvas.onpointerdown = (event) => this.#startGesture(event);
    canvas.onpointermove = (event) => this.#continueGesture(event);
    canvas.onpointerup = (event) => this.#endGesture(event);
    canvas.onpointercancel = () => (this.#pointer = null);
    canvas.addEventListener("wheel", (event) => this.#handleWheel(event), { passive: false });
    new ResizeObserver(handlers.onViewChange).observe(canvas);
  }

  get isDragging() {
    return Boolean(this.#pointer?.isDragging);
  }

  draw(scene) {
    this.drawPlayhead = this.plot.drawCurve(this.canvas, this.view, scene);
  }

  /** Shows `duration` seconds, with `anchorS` at `anchorFraction` of the width. */
  setView(anchorS, duration, anchorFraction = 0.5) {
    const [earliest, latest] = this.handlers.getExtent();
    duration = Math.min(latest - earliest, Math.max(MIN_VIEW_S, duration));
    const from = clamp(anchorS - anchorFraction * duration, earliest, latest - duration);
    this.view = { from, to: from + duration };
  }

  zoom(factor, anchorS, anchorFraction) {
    this.setView(anchorS, (this.view.to - this.view.from) * factor, anchorFraction);
    this.handlers.onViewChange();
  }

  #getFraction({ clientX }) {
    const { left, width } = this.canvas.getBoundingClientRect();
    const { margin } = this.plot;
    return clamp((clientX - left - margin.left) / (width - margin.left - margin.right), 0, 1);
  }

  #getSeconds(event) {
    return this.view.from + this.#getFraction(event) * (this.view.to - this.view.from);
  }

  #startGesture(event) {
    if (event.button) return;
    this.#pointer = { x: event.clientX, seconds: this.#getSeconds(event), isDragging: false };
    this.canvas.setPointerCapture(event.pointerId);
  }

  #continueGesture(event) {
    const pointer = this.#pointer;
    if (!pointer) return;
    pointer.isDragging ||= Math.abs(event.clientX - pointer.x) > DRAG_THRESHOLD_PX;
    if (pointer.isDragging) this.handlers.onDrag(...[pointer.seconds, this.#getSeconds(event)].sort((a, b) => a - b));
  }

  #endGesture(event) {
    const pointer = this.#pointer;
    this.#pointer = null;
    if (pointer?.isDragging) this.handlers.onDragEnd(pointer.seconds);
    else if (pointer) this.handlers.onClick(pointer.seconds, event.offsetY > this.canvas.clientHeight - this.plot.margin.bottom);
  }

  #handleWheel(event) {
    event.preventDefault();
    const { from, to } = this.view;
    if (Math.abs(event.deltaX) > Math.abs(event.deltaY)) this.zoom(1, from + ((to - from) * event.deltaX) / this.canvas.clientWidth, 0);
    else this.zoom(Math.exp(event.deltaY / 400), this.#getSeconds(event), this.#getFraction(event));
  }
}
