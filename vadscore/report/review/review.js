// The offline review page: it connects the components, with a list on one side and one timeline on the other.

const LEAD_IN_S = 2;
const SEEK_TOLERANCE_S = 0.25;
const MAX_UNZOOMED_S = 900;
const TABS = ["events", "days", "marks"];
const VIEW_STATE_KEY = `vadscore-place-1:${location.pathname}`;
const INTRO_KEY = "vadscore-intro-1";

const data = JSON.parse(getElement("data").textContent);
const state = {
  threshold: null,
  events: [],
  visibleEvents: [], // the events that pass the filters
  marks: [],
  tab: "events",
  cursorRow: 0, // A row of the list's current item. Unlike an index, it survives a change of threshold or filter.
  day: null, // the day or video on the curve
  selection: null, // the segment to which a verdict applies
  playheadS: 0,
  unconfirmedClear: null, // the selection on which a second Clear also removes other selections' marks
};

const storage = new BrowserStorage();
const table = await ScoreTable.load(data);
const daysByScore = [...table.days].sort((a, b) => table.scores[b.peak] - table.scores[a.peak]);
const marks = new MarkStore(table, storage, data.marksScope);
const plot = new ScorePlot(table, marks);
const player = new TimelinePlayer(getElement("player"), getElement("player-error"), table, data.directoryUrls, followPlayhead);
const curve = new Curve(getElement("curve"), plot, {
  getExtent: getCurveExtent, onClick: selectAtTime, onDrag: selectTimeRange, onDragEnd: seekToSelection, onViewChange: renderTimeline,
});
const filters = new SegmentFilters(getElement("filters"), table, () => showTab(state.tab));
const thresholdControl = new ThresholdControl(getElement("threshold-control"), table, data.threshold, setThreshold);
const list = new SegmentList(getElement("list"), { table, marks, plot, previews: data }, (item) => {
  openItem(item);
  document.querySelector("main").scrollIntoView({ block: "nearest" }); // On a phone, the list is below the player.
});
const overlay = new FrameOverlay(getElement("overlay"));
const saveDialog = new SaveDialog(getElement("saved"), table, marks, data.commands);

const findEventAt = (row) => state.visibleEvents.find((event) => containsRow(event, row)) ?? null;
/** Returns the visible event that equals `segment`, if there is one, and otherwise `segment`. */
const resolveEvent = (segment) => (segment && state.visibleEvents.find((event) => isSameSegment(event, segment))) ?? segment;
const showNotice = (text) => Object.assign(getElement("notice"), { textContent: text, hidden: !text });

function setThreshold(threshold, isTyping = false) {
  state.threshold = threshold;
  state.events = threshold === null ? data.topEvents.map(([first, last]) => table.createSegment(first, last)) : table.findEvents(threshold);
  state.visibleEvents = filters.filterSegments(state.events);
  for (const day of table.days) day.eventCount = 0;
  state.events.forEach((event, index) => {
    event.rank = index + 1;
    table.getDay(event.peak).eventCount++;
  });
  if (state.selection?.rank) {
    const event = findEventAt(state.selection.peak);
    setSelection(event, player.seconds < event?.endS);
  }
  thresholdControl.render(threshold, state.events, isTyping);
  renderPage();
}

function showTab(tab) {
  const { selection } = state;
  state.tab = tab;
  state.visibleEvents = filters.filterSegments(state.events);
  if (selection && !filters.filterSegments([selection]).length) setSelection(null);
  getElement("list").scrollTop = 0;
  renderPage();
  list.scrollToRow(state.cursorRow);
  list.render();
}

/** Playback pauses at the end of the selection, so that a verdict applies to what was just on screen. */
function setSelection(segment, stopsAtEnd = true) {
  state.selection = resolveEvent(segment);
  state.unconfirmedClear = null;
  player.stopS = segment && stopsAtEnd ? segment.endS : null;
}

/** A day opens at its highest event. */
function openItem(item, autoplay = true) {
  const isDay = item === table.getDay(item.first);
  state.cursorRow = item.peak;
  list.scrollToRow(item.peak);
  if (isDay) showSegment(state.visibleEvents.find(({ peak }) => containsRow(item, peak)) ?? null, item, autoplay);
  else showSegment(item, null, autoplay);
}

function openAdjacentItem(direction) {
  const item = list.findAdjacentItem(state.cursorRow, direction, state.tab === "marks");
  if (item) openItem(item);
  else showNotice(`That is the ${direction > 0 ? "end" : "start"} of the list.`);
}

/** Selects `segment`, and seeks to shortly before it. If `day` is given, all of it is in view. */
function showSegment(segment, day, autoplay) {
  const { timeline, startS, endS, peak } = segment ?? day;
  state.day = day ?? table.getDay(segment.first);
  setSelection(segment);
  const [earliest, latest] = getCurveExtent();
  curve.setView((startS + endS) / 2, !day && latest - earliest > MAX_UNZOOMED_S ? Math.max(300, 2 * (endS - startS)) : Infinity);
  // The clip of a very long event contains its peak but not its start.
  const leadInS = startS - LEAD_IN_S;
  const candidates = [leadInS, Math.max(leadInS, getFileAt(timeline, startS).shift), startS, table.rows.start_s[peak] - LEAD_IN_S];
  seekTo(candidates.find((seconds) => player.findSource(timeline, seconds)) ?? startS, autoplay);
}

function seekTo(seconds, resume) {
  player.seek(state.day.timeline, seconds, resume);
  state.playheadS = seconds;
  showNotice("");
  renderTimeline();
}

function seekBy(deltaS) {
  const { timeline } = state.day;
  player.seek(timeline, clamp(player.seconds + deltaS, timeline.files[0].shift, table.rows.end_s[timeline.high - 1]));
  followPlayhead();
}

function seekToSelection(fallbackS) {
  setSelection(state.selection);
  seekTo(state.selection?.startS ?? fallbackS);
}

/** Selects the shorter of the event and the mark at `seconds`. On the mark bar, selects the mark. */
function selectAtTime(seconds, isOnMarkBar) {
  const row = table.getRowAt(state.day.timeline, seconds);
  const event = findEventAt(row);
  const [mark] = filters.filterSegments(state.marks.filter((segment) => containsRow(segment, row)));
  const prefersMark = mark && (isOnMarkBar || !event || mark.last - mark.first < event.last - event.first);
  setSelection(table.rows.start_s[row] > seconds + 0.05 ? null : prefersMark ? mark : event);
  seekTo(seconds);
}

function selectTimeRange(from, to) {
  const { timeline } = state.day;
  const first = table.getRowAt(timeline, from);
  const endRow = table.getRowAt(timeline, to);
  const last = table.rows.start_s[endRow] < to ? endRow : endRow - 1;
  setSelection(first <= last ? table.createSegment(first, last) : null, false);
  renderTimeline();
}

/** Returns the range that the curve can show: the day, and all of a selection that crosses midnight. */
function getCurveExtent() {
  const { day, selection } = state;
  const overlapping = selection && selection.first <= day.last && day.first <= selection.last ? selection : day;
  const from = Math.min(day.startS, overlapping.startS);
  return [from, Math.max(from + 0.001, day.endS, overlapping.endS)];
}

/** When the playhead leaves the selection or the view, moves them with it. */
function followPlayhead() {
  const { selection, playheadS: previousS } = state;
  const { timeline } = state.day;
  const { seconds, video } = player;
  if (Math.abs(seconds - previousS) < 0.01 || curve.isDragging) return renderPosition();
  state.playheadS = seconds;
  const row = table.getRowAt(timeline, seconds);
  const isInRow = table.rows.start_s[row] <= seconds && seconds < table.rows.end_s[row];
  // A file may be shorter than its scores claim, so ending before the selection does not count as leaving it.
  const isInSelection = selection && seconds <= selection.endS + SEEK_TOLERANCE_S
    && (video.ended || seconds >= selection.startS - LEAD_IN_S - SEEK_TOLERANCE_S);
  if (!isInSelection) setSelection(isInRow ? findEventAt(row) : null, false);
  const { from, to } = curve.view;
  const leavesView = !video.paused && isInRow && previousS <= to + SEEK_TOLERANCE_S && to < seconds;
  if (leavesView) {
    state.day = table.getDay(row);
    curve.setView(seconds, to - from, 0.1);
  }
  if (leavesView || state.selection !== selection) renderTimeline();
  else renderPosition();
}

function finishEdit(notice = "") {
  showNotice(storage.isWritable ? notice : "This browser does not let the page keep your marks. Save the labels before you leave.");
  if (!storage.isWritable) onbeforeunload = (event) => event.preventDefault();
  state.unconfirmedClear = null;
  reloadMarks();
}

function reloadMarks() {
  state.marks = marks.listMarks();
  renderPage();
}

function markSelection(verdict) {
  const { selection } = state;
  if (!selection) return showNotice("Nothing is selected. Choose an event, or drag on the curve.");
  if (verdict === Verdict.NONE) {
    const hasKeptMarks = marks.clear(selection, state.unconfirmedClear === selection);
    finishEdit(hasKeptMarks ? "Marks that you made separately were kept. Press Clear again to remove them too." : "");
    if (hasKeptMarks) state.unconfirmedClear = selection;
  } else {
    marks.setVerdict(selection, verdict);
    const hasKeptTrue = verdict === Verdict.FALSE && marks.describeVerdict(selection) !== "false";
    finishEdit(hasKeptTrue ? "The true mark in this selection was kept. To remove it, use Clear." : "");
  }
}

function toggleRestNormal() {
  const { day, events } = state;
  const pendingCount = marks.isRestNormal(day, events) ? 0 : marks.findPendingEvents(day, events).length;
  marks.toggleRestNormal(day, events);
  finishEdit(pendingCount ? `Not included: ${formatCount(pendingCount, "event")} that you have yet to mark true or false.` : "");
}

function undoEdit() {
  if (!marks.canUndo) return;
  const segment = marks.undo();
  const day = table.getDay(segment.first);
  if (segment === day) {
    if (state.day !== day) showSegment(null, day, false);
  } else if (!isSameSegment(state.selection, segment) && filters.filterSegments([segment]).length) {
    showSegment(table.createSegment(segment.first, segment.last), null, false);
  }
  finishEdit("Your last change was undone.");
}

/** The keys of this object are stored in browsers, and must not change. */
function saveViewState() {
  const { threshold, tab, cursorRow, day, selection } = state;
  storage.write(VIEW_STATE_KEY, {
    edition: data.edition, threshold, tab, place: cursorRow, view: curve.view, filters: filters.values, day: day.first,
    seconds: player.seconds, chosen: selection && [selection.first, selection.last],
  });
}

function restoreViewState({ threshold, tab, place: cursorRow, view, filters: filterValues, day, seconds, chosen: selectedRows }) {
  filters.values = filterValues;
  Object.assign(state, { tab, cursorRow });
  setThreshold(threshold);
  state.day = table.getDay(day);
  curve.view = view;
  setSelection(selectedRows && table.createSegment(...selectedRows));
  seekTo(seconds, false);
  list.scrollToRow(cursorRow);
}

function bindEvents() {
  const zoomAtPlayhead = (factor) => curve.zoom(factor, player.seconds);
  const actions = {
    "zoom-in": () => zoomAtPlayhead(0.5),
    "zoom-out": () => zoomAtPlayhead(2),
    "zoom-all": () => zoomAtPlayhead(Infinity),
    previous: () => openAdjacentItem(-1),
    next: () => openAdjacentItem(1),
    true: () => markSelection(Verdict.TRUE),
    false: () => markSelection(Verdict.FALSE),
    clear: () => markSelection(Verdict.NONE),
    normal: toggleRestNormal,
    undo: undoEdit,
    save: () => saveDialog.saveLabels(state.events, getElement("assume-normal").checked),
    "assume-normal": renderPage,
    "show-help": () => getElement("help").showModal(),
    "import-marks": () => {
      marks.importUnscopedMarks();
      finishEdit();
    },
    "clear-filters": () => {
      filters.values = [];
      showTab(state.tab);
    },
    "dismiss-intro": () => {
      getElement("intro").hidden = true;
      storage.write(INTRO_KEY, true);
    },
    ...Object.fromEntries(TABS.map((tab) => [`show-${tab}`, () => showTab(tab)])),
  };
  for (const [id, action] of Object.entries(actions)) getElement(id).addEventListener("click", action);
  for (const button of document.querySelectorAll("dialog .close")) button.onclick = () => button.closest("dialog").close();
  bindShortcuts({
    n: actions.next, j: actions.next, p: actions.previous, k: actions.previous,
    t: actions.true, f: actions.false, u: actions.clear, a: actions.normal, z: actions.undo,
    "+": actions["zoom-in"], "=": actions["zoom-in"], "-": actions["zoom-out"], "?": actions["show-help"],
    " ": () => player.togglePlayback(), arrowleft: () => seekBy(-1), arrowright: () => seekBy(1),
  });
  addEventListener("pagehide", saveViewState);
  addEventListener("visibilitychange", saveViewState);
  const filesByKey = new Map(table.files.map((file) => [marks.getStorageKey(file), file]));
  let reloadTimer;
  addEventListener("storage", ({ key }) => {
    if (!filesByKey.has(key)) return;
    marks.loadFile(filesByKey.get(key));
    clearTimeout(reloadTimer); // Marking a day in another tab changes thousands of keys.
    reloadTimer = setTimeout(reloadMarks);
  });
  matchMedia("(prefers-color-scheme: dark)").onchange = () => {
    plot.readColours();
    renderTimeline();
  };
}

function startPage() {
  getElement("day-count").textContent = formatNumber(table.days.length);
  if (table.timelines.some(({ name, camera }) => name === camera)) getElement("show-days").firstChild.textContent = "Days ";
  getElement("intro").hidden = Boolean(storage.read(INTRO_KEY));
  state.marks = marks.listMarks();
  const viewState = storage.read(VIEW_STATE_KEY);
  if (viewState?.edition === data.edition) {
    restoreViewState(viewState);
  } else {
    setThreshold(data.threshold);
    openItem(state.events[0] ?? daysByScore[0], false);
  }
  bindEvents();
  document.body.dataset.ready = "";
}

startPage();
