// Renders the state of review.js into the offline page's own elements.

function renderPage() {
  const { tab, threshold, events } = state;
  const allItems = { events, days: daysByScore, marks: state.marks }[tab];
  const items = tab === "events" ? state.visibleEvents : filters.filterSegments(allItems);
  const rule = threshold === null ? "with the top scores" : `that reach ${threshold === PER_ROW_THRESHOLD ? "their camera's" : "the"} threshold`;
  const captions = {
    events: `Events ${rule}, highest first.`,
    days: "Each camera's day or single video, highest first.",
    marks: "What you have marked true or false.",
  };
  const emptyText = tab === "marks" ? "No marks yet." : "No events. Lower the threshold to see some.";
  const markedCount = marks.verdicts.some(Boolean) ? events.filter((event) => marks.describeVerdict(event)).length : 0;
  list.setItems(items);
  getElement("list-caption").textContent =
    items.length < allItems.length ? `${formatNumber(items.length)} of ${formatNumber(allItems.length)} pass the filters.` : captions[tab];
  getElement("clear-filters").hidden = !filters.values.some(Boolean);
  getElement("empty").hidden = items.length > 0;
  getElement("empty").textContent = allItems.length ? "Nothing passes these filters." : emptyText;
  getElement("import-marks").hidden = tab !== "marks" || allItems.length > 0 || !marks.findImportableFiles().length;
  for (const name of TABS) getElement(`show-${name}`).ariaPressed = name === tab;
  getElement("event-count").textContent = formatNumber(events.length);
  getElement("mark-count").textContent = formatNumber(state.marks.length);
  getElement("progress").textContent = `Marked: ${formatNumber(markedCount)} of ${formatCount(events.length, "event")}`;
  getElement("save").disabled = !selectLabelledFiles(table.files, getElement("assume-normal").checked).length;
  getElement("undo").disabled = !marks.canUndo;
  renderTimeline();
}

function renderTimeline() {
  const { day, selection, threshold } = state;
  list.highlightedRow = state.tab === "events" && selection?.rank ? selection.peak : state.cursorRow;
  list.render();
  if (!day) return;
  const { timeline } = day;
  const alertImage = getElement("alert-image");
  const alertImageUrl = table.findPeakValue(data.alertImages, selection ?? day);
  const dayNoun = timeline.name === timeline.camera ? "day" : "video";
  getElement("name").textContent = timeline.name;
  alertImage.hidden = !alertImageUrl;
  if (alertImageUrl && alertImage.getAttribute("src") !== alertImageUrl) alertImage.src = alertImageUrl;
  document.querySelector("main").classList.toggle("no-footage", !alertImageUrl && !timeline.clips && !timeline.files.some(({ link }) => link));
  renderSelection();
  const hasAnomaly = marks.describeVerdict(day).includes("true") || marks.isLabelled(day);
  getElement("normal").ariaPressed = marks.isRestNormal(day, state.events);
  getElement("normal").firstChild.textContent = hasAnomaly || day.eventCount ? "Rest normal " : "All normal ";
  getElement("normal").title = `Mark this ${dayNoun} as normal, except for its events, marks and labels`;
  getElement("zoom-all").textContent = `Whole ${dayNoun}`;
  getElement("label-key").hidden = !marks.isLabelled(day);
  getElement("interpolated-key").hidden = !table.rows.scored.subarray(day.first, day.last + 1).includes(0);
  curve.draw({ timeline, selection, threshold, events: state.visibleEvents.filter((event) => event.timeline === timeline) });
  renderPosition();
}

function renderSelection() {
  const { selection } = state;
  const verdict = selection && marks.describeVerdict(selection);
  const title = selection?.rank ? [`Event ${selection.rank}`, table.formatKind(selection)] : ["Your selection"];
  getElement("selection").textContent = selection ? [...title, formatTimeRange(selection)].filter(Boolean).join(" · ") : "";
  getElement("description").textContent = selection
    ? table.findPeakValue(data.descriptions, selection) ?? ""
    : "Choose an event or a mark, or drag on the curve.";
  for (const id of ["true", "false"]) Object.assign(getElement(id), { disabled: !selection, ariaPressed: verdict === id });
  getElement("clear").disabled = !verdict;
}

function renderPosition() {
  const { rows } = table;
  const { timeline } = state.day;
  const { seconds } = player;
  const row = table.getRowAt(timeline, seconds);
  const file = getFileAt(timeline, seconds);
  const isInGap = seconds < rows.start_s[row] - 0.05 || seconds > rows.end_s[row] + 0.05;
  const filePosition = file.name !== timeline.name && `${file.name} at ${formatPosition(Math.max(0, seconds - file.shift))}`;
  const timeSource = isDated(timeline) && `start time from ${file.timeSource ?? "the clock of the machine that watched"}`;
  getElement("position").textContent = formatDateTime(timeline, seconds + 1e-4, true);
  getElement("file").textContent = [filePosition, timeSource].filter(Boolean).join(" · ");
  Object.assign(getElement("note"), { textContent: file.note ?? "", hidden: !file.note });
  getElement("prob").textContent = isInGap ? "–" : table.formatScore(rows.prob[row]);
  getElement("gen").textContent = isInGap ? "–" : rows.gen[row].toFixed(2);
  curve.drawPlayhead(seconds);
  const shapes = [...listZoneShapes(timeline.zones), ...findBoxShapes(timeline.boxes ?? [], seconds)];
  overlay.draw(player.video, player.showsFile ? shapes : []);
}
