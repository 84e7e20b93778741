// Draws scores on a canvas. The time is bounded by the rows in view, and the number of strokes by the canvas's width.

const TICK_STEPS_S = [1, 2, 5, 10, 30, 60, 120, 300, 600, 1800, 3600, 7200, 10800, 21600];
const TICK_SPACING_PX = 100;
const GRID_FRACTIONS = [0, 0.5, 1];

function createContext(canvas, width, height) {
  canvas.width = width * devicePixelRatio;
  canvas.height = height * devicePixelRatio;
  const context = canvas.getContext("2d");
  context.scale(devicePixelRatio, devicePixelRatio);
  context.lineJoin = "round";
  return context;
}

class ScorePlot {
  constructor(table, marks) {
    const { minScore, maxScore, readout, decimals } = table;
    // PROB's axis spans only the run's scores if they are close together. GEN's axis is always 0 to 1.
    const hasFullAxis = maxScore - minScore > 0.6 || maxScore === minScore || readout === "gen";
    Object.assign(this, { table, marks, axisMin: hasFullAxis ? 0 : minScore, axisMax: hasFullAxis ? 1 : maxScore });
    this.margin = { left: 14 + 7 * (decimals + 1), right: 18, top: 16, bottom: 36 };
    this.readColours();
  }

  readColours() {
    const style = getComputedStyle(document.documentElement);
    const names = ["line", "text", "muted", "accent", "warm", "good", "bad"];
    this.colours = Object.fromEntries(names.map((name) => [name, style.getPropertyValue(`--${name}`)]));
  }

  #normaliseScore(score) {
    return (score - this.axisMin) / (this.axisMax - this.axisMin);
  }

  /** Strokes `values` from row `first` to `last`, with breaks at gaps. Rows within one pixel give their extremes. */
  #strokeLine(context, values, first, last, toX, toY, isStepped = false) {
    const { start_s: starts, end_s: ends, join_distance: joinDistances } = this.table.rows;
    let right = -Infinity;
    context.beginPath();
    for (let row = first; row <= last; ) {
      const left = toX(starts[row]);
      const startsSubpath = row === first || (!joinDistances[row] && left - right > 1);
      let minimum = values[row];
      let maximum = minimum;
      for (row++; row <= last && toX(ends[row]) < left + 1; row++) {
        if (values[row] < minimum) minimum = values[row];
        if (values[row] > maximum) maximum = values[row];
      }
      right = toX(ends[row - 1]);
      if (startsSubpath) context.moveTo(left, toY(minimum));
      context.lineTo(isStepped ? left : (left + right) / 2, toY(minimum));
      if (maximum > minimum) context.lineTo((left + right) / 2, toY(maximum));
      if (isStepped || row > last || !joinDistances[row]) context.lineTo(right, toY(maximum));
    }
    context.stroke();
  }

  /** Draws the scores around a segment that has no thumbnail. */
  drawSparkline(canvas, segment) {
    const { rows, scores } = this.table;
    const context = createContext(canvas, 96, 66);
    const padding = Math.max(8, (segment.last - segment.first) >> 1);
    const first = Math.max(segment.timeline.low, segment.first - padding);
    const last = Math.min(segment.timeline.high - 1, segment.last + padding);
    const toX = (seconds) => 4 + (88 * (seconds - rows.start_s[first])) / (rows.end_s[last] - rows.start_s[first]);
    context.strokeStyle = this.colours.accent;
    this.#strokeLine(context, scores, first, last, toX, (score) => 60 - 50 * this.#normaliseScore(score));
  }

  #drawAxisLabels(context, timeline, view, { width, height, left, right, toX, toY }) {
    const { axisMin, axisMax, colours } = this;
    Object.assign(context, { font: "11px system-ui, sans-serif", fillStyle: colours.warm, textAlign: "right" });
    if (axisMax - axisMin < 1) for (const fraction of [0, 1]) context.fillText(fraction, width - 4, toY(fraction) + 4);
    context.fillStyle = colours.muted;
    for (const fraction of GRID_FRACTIONS) {
      context.fillText((axisMin + fraction * (axisMax - axisMin)).toFixed(this.table.decimals - 1), left - 7, toY(fraction) + 4);
    }
    const minStep = ((view.to - view.from) * TICK_SPACING_PX) / (right - left);
    const step = TICK_STEPS_S.find((candidate) => candidate >= minStep) ?? DAY_S * Math.ceil(minStep / DAY_S);
    // Ticks are at round local times, and the UTC offset may change between two of them.
    const stride = isDated(timeline) ? Math.min(step, 1800) : step;
    const firstTick = view.from + ((stride - (getLocalSeconds(timeline, view.from) % stride)) % stride);
    context.textAlign = "center";
    for (let seconds = firstTick; toX(seconds) < right - 18; seconds += stride) {
      if (Math.round(getLocalSeconds(timeline, seconds)) % step) continue;
      const text = isDated(timeline) && step >= DAY_S ? formatDate(timeline, seconds) : formatTime(timeline, seconds + 1e-4);
      context.fillText(isDated(timeline) && step >= 60 ? text.replace(/^(..:..):00/, "$1") : text, toX(seconds), height - 5);
    }
  }

  /** Draws events, the selection, labels, marks and interpolated rows, for the rows from `first` to `last`. */
  #drawBands(context, { timeline, events, selection }, first, last, { width, top, bottom, toX }) {
    const { table, marks, colours } = this;
    const { rows } = table;
    const drawBand = (from, to, fillStyle, globalAlpha, y, height) => {
      Object.assign(context, { fillStyle, globalAlpha });
      context.fillRect(toX(rows.start_s[from]), y, Math.max(1.5, toX(rows.end_s[to]) - toX(rows.start_s[from])), height);
    };
    for (const event of events) {
      if (event.first <= last && first <= event.last) drawBand(event.first, event.last, colours.accent, 0.12, top, bottom - top);
    }
    if (selection?.timeline === timeline) drawBand(selection.first, selection.last, colours.accent, 0.2, top, bottom - top + 17);
    for (const [from, to] of table.findRuns((row) => marks.labelled[row], first, last + 1)) {
      drawBand(from, to, colours.text, 0.85, top - 11, 6);
    }
    const verdictColours = { [Verdict.TRUE]: colours.good, [Verdict.FALSE]: colours.bad, [Verdict.NORMAL]: colours.muted };
    for (const [from, to, verdict] of table.findRuns((row) => marks.verdicts[row], first, last + 1)) {
      drawBand(from, to, verdictColours[verdict], verdict === Verdict.NORMAL ? 0.4 : 1, bottom + 6, 9);
    }
    if (last - first >= width) return;
    for (const [from, to] of table.findRuns((row) => !rows.scored[row], first, last + 1)) {
      drawBand(from, to, colours.muted, 0.5, bottom + 2, 2);
    }
  }

  /**
   * Draws `scene`, which is { timeline, events, selection, threshold }, from `view.from` to `view.to` in seconds.
   * Returns a function that draws the playhead over the cached result, so that playback does not redraw the curve.
   */
  drawCurve(canvas, view, scene) {
    const { table, colours } = this;
    const { timeline, threshold } = scene;
    const { clientWidth: width, clientHeight: height } = canvas;
    const { left, top } = this.margin;
    const right = width - this.margin.right;
    const bottom = height - this.margin.bottom;
    const toX = (seconds) => left + ((seconds - view.from) / (view.to - view.from)) * (right - left);
    const toY = (fraction) => bottom - fraction * (bottom - top);
    const layout = { width, height, left, right, top, bottom, toX, toY };
    const first = Math.max(timeline.low, table.getRowAt(timeline, view.from) - 1);
    const last = Math.min(timeline.high - 1, table.getRowAt(timeline, view.to) + 1);
    if (right <= left) return () => {};

    const background = document.createElement("canvas");
    const context = createContext(background, width, height);
    this.#drawAxisLabels(context, timeline, view, layout);
    context.beginPath();
    context.rect(left, 0, right - left, height);
    context.clip();
    context.fillStyle = colours.line;
    for (const fraction of GRID_FRACTIONS) context.fillRect(left, Math.round(toY(fraction)), right - left, 1);
    this.#drawBands(context, scene, first, last, layout);
    Object.assign(context, { strokeStyle: colours.warm, lineWidth: 1.25, globalAlpha: 0.65 });
    this.#strokeLine(context, table.rows.gen, first, last, toX, toY, true);
    Object.assign(context, { strokeStyle: colours.accent, lineWidth: last - first < width / 2 ? 2 : 1, globalAlpha: 1 });
    this.#strokeLine(context, table.rows.prob, first, last, toX, (score) => toY(this.#normaliseScore(score)));
    context.fillStyle = colours.muted;
    for (let x = left; threshold !== null && x < right; x += 8) {
      const seconds = view.from + ((x - left) / (right - left)) * (view.to - view.from);
      const value = threshold === PER_ROW_THRESHOLD ? table.rows.threshold[table.getRowAt(timeline, seconds)] : threshold;
      context.fillRect(x, Math.round(toY(this.#normaliseScore(value))), 4, 1);
    }

    const visibleContext = createContext(canvas, width, height);
    return (seconds) => {
      visibleContext.clearRect(0, 0, width, height);
      visibleContext.drawImage(background, 0, 0, width, height);
      visibleContext.fillStyle = colours.text;
      if (view.from <= seconds && seconds <= view.to) visibleContext.fillRect(toX(seconds) - 0.75, top - 3, 1.5, bottom - top + 6);
    };
  }
}
