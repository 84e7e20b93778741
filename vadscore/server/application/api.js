// Requests to the server, and the formatting of its events. All URLs are relative, so that a path prefix works.

const TOAST_DURATION_MS = 8000;
const SOURCE_TITLES = { incident: "Incident", object: "Object", unusual: "Unusual", tamper: "Tampering", offline: "Offline" };

class ApiError extends Error {
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

/** Empty parameters are omitted. */
function buildUrl(path, parameters = {}) {
  const query = new URLSearchParams(Object.entries(parameters).filter(([, value]) => value)).toString();
  return query ? `${path}?${query}` : path;
}

const buildEventUrl = (id, resource = "") => `api/events/${encodeURIComponent(id)}${resource && `/${resource}`}`;

/** Returns the reply's JSON, or throws an ApiError with the server's message. Status 401 leads to the sign-in page. */
async function requestJson(url, { method = "GET", body, signal } = {}) {
  const content = body === undefined ? {} : { body: JSON.stringify(body), headers: { "Content-Type": "application/json" } };
  const response = await fetch(url, { method, signal, ...content }).catch((error) => {
    throw signal?.aborted ? error : new ApiError("The server cannot be reached.", 0);
  });
  const reply = await response.json().catch(() => null);
  signal?.throwIfAborted();
  if (response.ok) return reply;
  if (response.status === 401) location.reload();
  throw new ApiError(typeof reply?.detail === "string" ? reply.detail : `The server answered with status ${response.status}.`, response.status);
}

function showToast(...children) {
  const toast = getElement("toast");
  toast.replaceChildren(...children);
  toast.hidden = false;
  clearTimeout(toast.timer);
  toast.timer = setTimeout(() => (toast.hidden = true), TOAST_DURATION_MS);
}

/** Formats events in their camera's time zone. `overview` is the reply of `api/overview`. */
class EventFormatter {
  constructor(overview) {
    this.overview = overview;
  }

  /** Returns a timeline for the functions of clock.js, whose second 0 is the Unix time `startTime`. */
  createTimeline(cameraName, startTime) {
    const { cameras, timezones, timezone } = this.overview;
    return { startTime, transitions: timezones[cameras.find(({ name }) => name === cameraName)?.timezone ?? timezone] };
  }

  formatTime({ camera, time, start_s: startS, end_s: endS }) {
    if (!time) return formatTimeRange({ timeline: { startTime: null }, startS, endS });
    return formatTimeRange({ timeline: this.createTimeline(camera, Date.parse(time) / 1000), startS: 0, endS: endS - startS });
  }

  formatTitle({ source_type: sourceType, label, score, zone }) {
    const isIncident = sourceType === "incident";
    if (isIncident && score < MIN_KIND_PROBABILITY) return "Low score";
    const kind = isIncident ? qualifyKind(label, score) : label;
    const title = !kind ? SOURCE_TITLES[sourceType] : isIncident || sourceType === "object" ? kind : `${SOURCE_TITLES[sourceType]}: ${kind}`;
    return zone ? `${title} in ${zone}` : title;
  }
}

class EventList extends VirtualList {
  currentId = null;

  constructor(container, formatter, onOpen) {
    super(container, onOpen);
    this.formatter = formatter;
  }

  createRow(event) {
    const { id, camera, video, score } = event;
    const imageUrl = buildEventUrl(id, "picture");
    return createListRow({ name: camera ?? video, timeRange: this.formatter.formatTime(event), score: score.toFixed(3), imageUrl });
  }

  updateRow(element, event) {
    updateListRow(element, {
      title: this.formatter.formatTitle(event),
      tag: MARK_TAGS[event.mark] ?? "",
      verdict: event.mark ?? "",
      isCurrent: event.id === this.currentId,
      isDimmed: event.source_type === "incident" && isUncertain(event.score),
    });
  }
}
