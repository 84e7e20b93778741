// The controls that choose the listed segments: the filters and the threshold.

const FILTER_IDS = ["camera", "kind", "date", "from", "to", "search"];

/** Returns whether a segment overlaps these seconds of the day. `from` may be after `to`, for a range over midnight. */
function overlapsTimeOfDay({ timeline, startS, endS }, from, to) {
  const wrapDay = (seconds) => ((seconds % DAY_S) + DAY_S) % DAY_S;
  const start = getLocalSeconds(timeline, startS);
  return wrapDay(start - from) < (wrapDay(to - from) || DAY_S) || wrapDay(from - start) < endS - startS;
}

class SegmentFilters {
  constructor(container, table, onChange) {
    this.table = table;
    this.inputs = Object.fromEntries(FILTER_IDS.map((id) => [id, container.querySelector(`#${id}`)]));
    for (const input of Object.values(this.inputs)) input.oninput = onChange;
    this.#addOptions("camera", table.timelines.map(({ camera }) => camera));
    this.#addOptions("kind", table.kinds);
    this.#addOptions("date", table.days.map(({ date }) => date));
    container.querySelector("#hours").hidden = !table.timelines.some(isDated);
  }

  #addOptions(id, values) {
    const options = [...new Set(values)].filter(Boolean).sort();
    for (const value of options) this.inputs[id].add(new Option(value, value));
    this.inputs[id].hidden = options.length < 2;
  }

  get values() {
    return FILTER_IDS.map((id) => this.inputs[id].value);
  }

  set values(values) {
    FILTER_IDS.forEach((id, index) => (this.inputs[id].value = values[index] ?? ""));
  }

  filterSegments(segments) {
    const { table, inputs } = this;
    const [camera, kind, date, from, to, search] = this.values;
    const query = search.trim().toLowerCase();
    const timeRange = [inputs.from, inputs.to].map((input) => input.valueAsNumber / 1000 || 0);
    const listSearchTexts = (segment) => [segment.timeline.name, table.getKind(segment), ...table.getFiles(segment).map(({ name }) => name)];
    const predicates = [
      camera && ((segment) => segment.timeline.camera === camera),
      kind && ((segment) => table.getKind(segment) === kind),
      date && ((segment) => table.getDay(segment.first).date <= date && date <= table.getDay(segment.last).date),
      (from || to) && ((segment) => isDated(segment.timeline) && overlapsTimeOfDay(segment, ...timeRange)),
      query && ((segment) => listSearchTexts(segment).some((text) => text?.toLowerCase().includes(query))),
    ];
    return predicates.filter(Boolean).reduce((remaining, predicate) => remaining.filter(predicate), segments);
  }
}

/** A slider and a number input. A threshold is a number, PER_ROW_THRESHOLD, or null for the report's top events. */
class ThresholdControl {
  #threshold;
  #events;

  constructor(container, table, defaultThreshold, onChange) {
    Object.assign(this, { table, defaultThreshold });
    [this.slider, this.input, this.output, this.resetButton] = ["#slider", "#threshold", "output", "#reset"].map((selector) => container.querySelector(selector));
    const { slider, input } = this;
    Object.assign(slider, { min: table.minScore, max: table.maxScore });
    // The value is rounded so that the input can show it exactly, and limited so that the top event remains.
    const scale = 10 ** table.decimals;
    const maxThreshold = Math.floor(table.maxScore * scale) / scale;
    slider.oninput = () => onChange(Math.min(maxThreshold, Number(table.formatScore(slider.valueAsNumber))));
    input.oninput = () => {
      if (!input.validity.valid) this.output.textContent = "Enter 0 to 1";
      else onChange(input.value ? input.valueAsNumber : defaultThreshold, true);
    };
    input.onblur = () => this.render(this.#threshold, this.#events);
    this.resetButton.onclick = () => onChange(defaultThreshold);
  }

  /** `isTyping` leaves the input's text alone. */
  render(threshold, events, isTyping = false) {
    const { table, slider, input, defaultThreshold } = this;
    const isNumber = typeof threshold === "number";
    this.#threshold = threshold;
    this.#events = events;
    slider.value = isNumber ? threshold : table.scores[events.at(-1)?.peak] ?? table.maxScore;
    slider.classList.toggle("inactive", !isNumber);
    if (!isTyping) input.value = isNumber ? threshold : "";
    // An empty input stands for the default.
    input.placeholder = defaultThreshold === PER_ROW_THRESHOLD ? "per camera" : defaultThreshold ?? "top scores";
    this.resetButton.disabled = threshold === defaultThreshold;
    this.output.textContent = formatCount(events.length, "event");
  }
}
