// Marks. Every row has one verdict, so marks survive a change of threshold, and the list, the curve and the label file
// agree. A row also has an origin: the selection that set its verdict. A mark is a run of rows that share both, so
// adjacent marks stay separate.
//
// A file's marks are stored in its own frames, as [start, end, isTrue, "rest" if from "All normal", origin].
// The last two elements may be missing.

const Verdict = Object.freeze({ NONE: 0, TRUE: 1, FALSE: 2, NORMAL: 3 });
const VERDICT_COUNT = 4;
const MARKS_KEY_PREFIX = "vadscore-review-1:";

class MarkStore {
  #table;
  #storage;
  #scope;
  #undoStack = [];
  #origins;
  #originNames = [null];
  #originIds = new Map([[null, 0]]);

  /** `storage` has `read` and `write`. `scope` identifies the question, and is null for the run's first. */
  constructor(table, storage, scope) {
    this.#table = table;
    this.#storage = storage;
    this.#scope = scope;
    this.#origins = new Int32Array(table.scores.length);
    this.verdicts = new Uint8Array(table.scores.length);
    /** 1 for the rows that `--labels` calls anomalous. */
    this.labelled = new Uint8Array(table.scores.length);
    for (const file of table.files) {
      this.loadFile(file);
      for (const label of file.labels ?? []) this.labelled.fill(1, ...this.#findRowRange(file, label));
    }
  }

  get canUndo() {
    return this.#undoStack.length > 0;
  }

  getStorageKey(file) {
    return MARKS_KEY_PREFIX + file.key + (this.#scope ? `:${this.#scope}` : "");
  }

  #readUnscopedMarks({ key, formerKey }) {
    return this.#storage.read(MARKS_KEY_PREFIX + key) ?? (formerKey && this.#storage.read(MARKS_KEY_PREFIX + formerKey));
  }

  /** Returns the range of a file's rows that overlap the frames from `start` up to `end`. */
  #findRowRange({ low, high }, [start, end]) {
    const { rows } = this.#table;
    return [bisect(low, high, (row) => rows.end[row] > start), bisect(low, high, (row) => rows.start[row] >= end)];
  }

  #internOrigin(name) {
    if (!this.#originIds.has(name)) this.#originIds.set(name, this.#originNames.push(name) - 1);
    return this.#originIds.get(name);
  }

  /** The name is independent of the page's row numbers, which change as the run grows. */
  #getOriginId({ first, last }) {
    const [file] = this.#table.getFiles({ first, last: first });
    return this.#internOrigin(`${file.key.slice(0, 8)}:${this.#table.rows.start[first]}:${last - first + 1}`);
  }

  /** A row's state packs its origin and verdict into one integer, which is 0 if the row is unmarked. */
  #getState(row) {
    return this.#origins[row] * VERDICT_COUNT + this.verdicts[row];
  }

  #getVerdicts({ first, last }) {
    return this.verdicts.subarray(first, last + 1);
  }

  loadFile(file) {
    const stored = this.#scope ? this.#storage.read(this.getStorageKey(file)) : this.#readUnscopedMarks(file);
    file.marks = Array.isArray(stored) ? stored : [];
    this.verdicts.fill(Verdict.NONE, file.low, file.high);
    this.#origins.fill(0, file.low, file.high);
    for (const mark of file.marks) {
      const [, , isTrue, isRest, origin = null] = mark;
      const range = this.#findRowRange(file, mark);
      this.verdicts.fill(isTrue ? Verdict.TRUE : isRest ? Verdict.NORMAL : Verdict.FALSE, ...range);
      this.#origins.fill(this.#internOrigin(origin), ...range);
    }
  }

  /** Marks on frames outside this page were made on another page, and are kept. */
  #saveFile(file) {
    const table = this.#table;
    const getFrames = ([first, last]) => [table.rows.start[first], table.rows.end[last]];
    const pageRanges = file.partial ? table.findRuns(() => 1, file.low, file.high) : [[file.low, file.high - 1]];
    const pageMarks = table.findRuns((row) => this.#getState(row), file.low, file.high).map((run) => {
      const verdict = this.verdicts[run[0]];
      const origin = this.#originNames[this.#origins[run[0]]];
      return [...getFrames(run), verdict === Verdict.TRUE, verdict === Verdict.NORMAL ? "rest" : null, origin];
    });
    file.marks = [...subtractIntervals(file.marks, pageRanges.map(getFrames)), ...pageMarks].sort((a, b) => a[0] - b[0]);
    this.#storage.write(this.getStorageKey(file), file.marks.length ? file.marks : null);
    if (file.formerKey && !this.#scope && this.#storage.isWritable) this.#storage.write(MARKS_KEY_PREFIX + file.formerKey, null);
  }

  /** Sets each row of `segment` to `computeState(state, row)`. Returns the change, or null if there was none. */
  #writeStates(segment, computeState) {
    const before = new Int32Array(segment.last - segment.first + 1).map((_, offset) => this.#getState(segment.first + offset));
    const after = before.map((state, offset) => computeState(state, segment.first + offset));
    if (after.every((state, offset) => state === before[offset])) return null;
    this.verdicts.set(after.map((state) => state % VERDICT_COUNT), segment.first);
    this.#origins.set(after.map((state) => Math.floor(state / VERDICT_COUNT)), segment.first);
    for (const file of this.#table.getFiles(segment)) this.#saveFile(file);
    return { segment, before, after };
  }

  #applyChange(segment, computeState) {
    const change = this.#writeStates(segment, computeState);
    if (change) this.#undoStack.push(change);
  }

  /** Reverts the last change, except in rows that another tab has changed since. Returns that change's segment. */
  undo() {
    const { segment, before, after } = this.#undoStack.pop();
    this.#writeStates(segment, (state, row) => (state === after[row - segment.first] ? before[row - segment.first] : state));
    return segment;
  }

  /** Marks a segment true or false. True rows become false only if the whole segment is true. */
  setVerdict(segment, verdict) {
    const keepsTrue = this.#getVerdicts(segment).some((current) => current !== Verdict.TRUE);
    const newState = this.#getOriginId(segment) * VERDICT_COUNT + verdict;
    this.#applyChange(segment, (state, row) => {
      const current = this.verdicts[row];
      return current === verdict || (keepsTrue && current === Verdict.TRUE) ? state : newState;
    });
  }

  /**
   * Unmarks a segment. Marks that were made on other selections are kept, unless `force` is set or the segment lies
   * within one mark. Returns whether any were kept.
   */
  clear(segment, force) {
    const originId = this.#getOriginId(segment);
    const firstState = this.#getState(segment.first);
    const clearsAll = force || this.#getVerdicts(segment).every((_, offset) => this.#getState(segment.first + offset) === firstState);
    const isCleared = (row) => clearsAll || this.#origins[row] === originId || this.verdicts[row] === Verdict.NORMAL;
    this.#applyChange(segment, (state, row) => (isCleared(row) ? 0 : state));
    return this.#getVerdicts(segment).some(Boolean);
  }

  /** Returns the `events` in `day` that "All normal" skips: those with unreviewed rows and no true mark or label. */
  findPendingEvents(day, events) {
    const isPending = (event) => ["", "partly false"].includes(this.describeVerdict(event)) && !this.isLabelled(event);
    return events.filter((event) => event.first <= day.last && day.first <= event.last && isPending(event));
  }

  /** Returns, for each row of `day`, 1 if "All normal" must not mark it. */
  #buildExclusionMask(day, events) {
    const mask = this.labelled.slice(day.first, day.last + 1);
    for (const { first, last } of this.findPendingEvents(day, events)) mask.fill(1, Math.max(0, first - day.first), last + 1 - day.first);
    return mask;
  }

  isRestNormal(day, events) {
    const verdicts = this.#getVerdicts(day);
    if (!verdicts.includes(Verdict.NORMAL)) return false;
    const excluded = this.#buildExclusionMask(day, events);
    return verdicts.every((verdict, offset) => verdict || excluded[offset]);
  }

  /** Marks the rows of `day` that have no mark, label or pending event as normal, or reverts just that. */
  toggleRestNormal(day, events) {
    if (this.isRestNormal(day, events)) {
      this.#applyChange(day, (state) => (state === Verdict.NORMAL ? 0 : state));
    } else {
      const excluded = this.#buildExclusionMask(day, events);
      this.#applyChange(day, (state, row) => (state || excluded[row - day.first] ? state : Verdict.NORMAL));
    }
  }

  /** Returns the files that have no marks for this question, but have some for the run's first question. */
  findImportableFiles() {
    return this.#scope ? this.#table.files.filter((file) => !file.marks.length && this.#readUnscopedMarks(file)) : [];
  }

  importUnscopedMarks() {
    for (const file of this.findImportableFiles()) {
      this.#storage.write(this.getStorageKey(file), this.#readUnscopedMarks(file));
      this.loadFile(file);
    }
  }

  /** Returns "true", "false", "normal", "partly true", "partly false", or "" if no row is marked. */
  describeVerdict(segment) {
    const verdicts = this.#getVerdicts(segment);
    if (verdicts.includes(Verdict.TRUE)) return verdicts.every((verdict) => verdict === Verdict.TRUE) ? "true" : "partly true";
    if (verdicts.includes(Verdict.NONE)) return verdicts.some(Boolean) ? "partly false" : "";
    return verdicts.includes(Verdict.FALSE) ? "false" : "normal";
  }

  isLabelled({ first, last }) {
    return this.labelled.subarray(first, last + 1).includes(1);
  }

  /** Returns all true and false marks as segments, in row order. */
  listMarks() {
    const table = this.#table;
    const getMarkState = (row) => (this.verdicts[row] === Verdict.NORMAL ? 0 : this.#getState(row));
    return table.timelines
      .filter(({ files }) => files.some((file) => file.marks.length))
      .flatMap(({ low, high }) => table.findRuns(getMarkState, low, high))
      .map(([first, last]) => table.createSegment(first, last));
  }
}
