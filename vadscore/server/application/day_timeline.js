// One day across cameras: a strip of scores for each, with a tick for each listed event.

const HOUR_LABEL_STEP_S = 4 * 3600;

class DayTimeline {
  #day = null;
  #strips = new Map();

  /** `onJump` receives a Unix time and a camera's name. */
  constructor(container, formatter, onJump) {
    Object.assign(this, { container, formatter, onJump });
  }

  #formatOffset(time) {
    return `${(100 * (time - this.#day.start)) / (this.#day.end - this.#day.start)}%`;
  }

  /** `day` is the reply of `api/timeline`. */
  setDay(day) {
    const timeline = this.formatter.createTimeline(null, 0);
    const hours = createElement("div", { className: "hours" });
    this.#day = day;
    for (let time = day.start; time < day.end; time += 1800) {
      if (getLocalSeconds(timeline, time) % HOUR_LABEL_STEP_S) continue;
      hours.appendChild(createElement("span", {}, formatTime(timeline, time).slice(0, 5))).style.left = this.#formatOffset(time);
    }
    this.#strips = new Map(day.cameras.map((camera) => [camera.name, this.#createStrip(camera)]));
    const rows = [...this.#strips].flatMap(([name, strip]) => [createElement("span", { title: name }, name), strip]);
    const emptyRow = [createElement("span"), createElement("span", { className: "muted" }, "No footage on this day.")];
    this.container.replaceChildren(createElement("span", { className: "hours" }, day.date), hours, ...(rows.length ? rows : emptyRow));
  }

  /** A bin without footage has a score of null, and stays blank. */
  #createStrip({ name, scores }) {
    const canvas = createElement("canvas", { width: scores.length, height: 22 });
    const context = canvas.getContext("2d");
    scores.forEach((score, bin) => {
      if (score === null) return;
      context.fillStyle = "#5b8def40";
      context.fillRect(bin, 0, 1, canvas.height);
      context.fillStyle = "#4a80ea";
      context.fillRect(bin, canvas.height, 1, -Math.max(1, score * canvas.height));
    });
    const onclick = ({ clientX }) => {
      const { left, width } = canvas.getBoundingClientRect();
      this.onJump(this.#day.start + ((clientX - left) / width) * (this.#day.end - this.#day.start), name);
    };
    return createElement("div", { className: "strip", onclick }, canvas);
  }

  showEvents(events, currentId) {
    for (const tick of this.container.querySelectorAll("i")) tick.remove();
    for (const { id, camera, time } of events) {
      const startTime = Date.parse(time) / 1000;
      if (!this.#strips.has(camera) || !(this.#day.start <= startTime && startTime < this.#day.end)) continue;
      this.#strips.get(camera).appendChild(createElement("i", { ariaCurrent: id === currentId })).style.left = this.#formatOffset(startTime);
    }
  }

  /** Returns the first Unix time of the day at which the local time is at least `secondsOfDay`. */
  findTime(secondsOfDay) {
    const timeline = this.formatter.createTimeline(null, 0);
    let time = this.#day.start;
    while (time < this.#day.end && getLocalSeconds(timeline, time) % DAY_S < secondsOfDay) time += 60;
    return time;
  }
}
