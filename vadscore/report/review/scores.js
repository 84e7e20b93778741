// The rows of a run, and the events among them.
// A timeline consists of files. Both cover the rows from `low` up to `high`, and seconds count along the timeline.
// A segment is { timeline, first, last, peak, startS, endS }, with `last` inclusive. An event also has a `rank`.

const PER_ROW_THRESHOLD = "per-row";

const containsRow = (segment, row) => segment.first <= row && row <= segment.last;
const isSameSegment = (a, b) => Boolean(a && b) && a.first === b.first && a.last === b.last;
const findIndexByRow = (ranges, row) => bisect(0, ranges.length, (i) => ranges[i].high > row);
const getFileAt = ({ files }, seconds) => files[bisect(1, files.length, (i) => files[i].shift > seconds) - 1];

/** Decodes a compressed column. With a `divisor`, its values are deltas. */
async function unpackColumn({ bytes, type, divisor }) {
  const text = atob(bytes);
  const compressed = new Uint8Array(text.length);
  for (let i = 0; i < text.length; i++) compressed[i] = text.charCodeAt(i);
  const stream = new Response(compressed).body.pipeThrough(new DecompressionStream("deflate"));
  const values = new { u1: Uint8Array, i4: Int32Array, f8: Float64Array }[type](await new Response(stream).arrayBuffer());
  if (!divisor) return values;
  const sums = new Float64Array(values.length);
  let sum = 0;
  for (let i = 0; i < values.length; i++) sums[i] = (sum += values[i]) / divisor;
  return sums;
}

class ScoreTable {
  /** `data` is the result of `PageContents.build_data`. */
  static async load(data) {
    const columns = Object.entries(data.columns).map(async ([name, column]) => [name, await unpackColumn(column)]);
    return new ScoreTable(data, Object.fromEntries(await Promise.all(columns)));
  }

  constructor({ files, timelines, timezones, kinds, readout, minScore, maxScore }, rows) {
    Object.assign(this, { files, timelines, kinds, readout, minScore, maxScore, rows, scores: rows[readout] });
    // Three decimals, or as many as distinguish this run's scores.
    this.decimals = clamp(2 - Math.floor(Math.log10(maxScore - minScore || 1)), 3, 8);
    let row = 0;
    let fileIndex = 0;
    for (const timeline of timelines) {
      timeline.low = row;
      timeline.files = files.slice(fileIndex, (fileIndex += timeline.fileCount));
      timeline.transitions = timezones[timeline.timezone];
      for (const file of timeline.files) {
        Object.assign(file, { timeline, low: row, high: row + file.rowCount });
        for (; row < file.high; row++) {
          rows.start_s[row] += file.shift;
          rows.end_s[row] += file.shift;
        }
      }
      timeline.high = row;
    }
    /** Each camera's days and each undated video, as segments in row order. */
    this.days = timelines.flatMap((timeline) => this.#splitIntoDays(timeline));
  }

  #splitIntoDays(timeline) {
    const getDayNumber = (row) => (isDated(timeline) ? Math.floor(getLocalSeconds(timeline, this.rows.start_s[row]) / DAY_S) : 0);
    const days = [];
    for (let low = timeline.low; low < timeline.high; low = days.at(-1).high) {
      const high = bisect(low + 1, timeline.high, (row) => getDayNumber(row) > getDayNumber(low));
      const date = isDated(timeline) ? formatDate(timeline, this.rows.start_s[low]) : "";
      days.push({ ...this.createSegment(low, high - 1), high, date });
    }
    return days;
  }

  getDay(row) {
    return this.days[findIndexByRow(this.days, row)];
  }

  getFiles({ first, last }) {
    return this.files.slice(findIndexByRow(this.files, first), findIndexByRow(this.files, last) + 1);
  }

  /** Returns the row at `seconds`, or in a gap the row after it. */
  getRowAt(timeline, seconds) {
    const { low, high } = getFileAt(timeline, seconds);
    return Math.min(timeline.high - 1, bisect(low, high, (row) => this.rows.end_s[row] > seconds));
  }

  createSegment(first, last) {
    const { scores, rows, timelines } = this;
    let peak = first;
    for (let row = first; row <= last; row++) if (scores[row] > scores[peak]) peak = row;
    const timeline = timelines[findIndexByRow(timelines, first)];
    return { timeline, first, last, peak, startS: rows.start_s[first], endS: rows.end_s[last] };
  }

  /** Returns the events of `vadscore events`, in its order. `threshold` is a number or PER_ROW_THRESHOLD. */
  findEvents(threshold) {
    const { scores } = this;
    const { join_distance: joinDistances, selected, start_s: starts, end_s: ends } = this.rows;
    const rowThresholds = threshold === PER_ROW_THRESHOLD && this.rows.threshold;
    let events = [];
    for (const timeline of this.timelines) {
      let event = null;
      for (let row = timeline.low; row < timeline.high; row++) {
        if (!(scores[row] >= (rowThresholds ? rowThresholds[row] : threshold))) continue;
        if (!event || row - joinDistances[row] > event.last) {
          event = { timeline, first: row, last: row, peak: row, startS: starts[row], endS: ends[row] };
          events.push(event);
        }
        event.last = row;
        event.endS = ends[row];
        if (scores[row] > scores[event.peak]) event.peak = row;
      }
    }
    if (selected.includes(0)) events = events.filter(({ first, last }) => selected.subarray(first, last + 1).includes(1));
    return events.sort((a, b) => scores[b.peak] - scores[a.peak] || b.last - b.first - (a.last - a.first));
  }

  /** Returns the gapless runs of equal, non-zero `getValue(row)` from `low` up to `high`, as [first, last, value]. */
  findRuns(getValue, low, high) {
    const joinDistances = this.rows.join_distance;
    const runs = [];
    for (let first = low, next; first < high; first = next) {
      const value = getValue(first);
      next = first + 1;
      while (next < high && joinDistances[next] && getValue(next) === value) next++;
      if (value) runs.push([first, next - 1, value]);
    }
    return runs;
  }

  hasLowScore({ peak }) {
    return this.rows.prob[peak] < MIN_KIND_PROBABILITY;
  }

  /** Returns the most likely kind at the segment's peak, or null if there are no kinds or its score is low. */
  getKind(segment) {
    return this.hasLowScore(segment) ? null : this.kinds[this.rows.kind[segment.peak]];
  }

  formatKind(segment) {
    return qualifyKind(this.getKind(segment), this.rows.prob[segment.peak]);
  }

  /** Returns the value of the highest-scoring row in a segment, among sorted [row, value] `entries`. */
  findPeakValue(entries, { first, last }) {
    let best;
    for (let i = bisect(0, entries.length, (index) => entries[index][0] >= first); entries[i]?.[0] <= last; i++) {
      if (!best || this.scores[entries[i][0]] > this.scores[best[0]]) best = entries[i];
    }
    return best?.[1];
  }

  formatScore(score) {
    return score.toFixed(this.decimals);
  }
}
