// Formats a timeline's seconds in its camera's time zone, not the browser's, and as `vadscore events` does.
// A timeline's `transitions` are [Unix time from which it applies, UTC offset in seconds, zone abbreviation].

const DAY_S = 86400;
const isDated = (timeline) => timeline.startTime !== null;

/** `isAmbiguous` is true in the hour that the end of daylight saving time repeats. */
function getTimezoneAt({ startTime, transitions }, seconds) {
  const unixTime = startTime + seconds;
  const index = bisect(1, transitions.length, (i) => transitions[i][0] > unixTime) - 1;
  const [since, offset, abbreviation] = transitions[index];
  const previous = transitions[index - 1];
  const next = transitions[index + 1];
  const isAmbiguous = (previous && unixTime < since + previous[1] - offset) || (next && unixTime >= next[0] - (offset - next[1]));
  return { offset, abbreviation, isAmbiguous };
}

/** Returns local time as seconds since 1970, or `seconds` itself for an undated timeline. */
const getLocalSeconds = (timeline, seconds) =>
  isDated(timeline) ? timeline.startTime + seconds + getTimezoneAt(timeline, seconds).offset : seconds;
const formatIsoTime = (timeline, seconds) => new Date(1000 * Math.floor(getLocalSeconds(timeline, seconds) + 1e-6)).toISOString();
const formatDate = (timeline, seconds) => formatIsoTime(timeline, seconds).slice(0, 10);

/** Formats a position in a video as [H:]M:SS. */
function formatPosition(seconds) {
  const wholeSeconds = Math.floor(seconds + 1e-6);
  const minutes = Math.floor(wholeSeconds / 60);
  const prefix = minutes < 60 ? minutes : `${Math.floor(minutes / 60)}:${padTwoDigits(minutes % 60)}`;
  return `${prefix}:${padTwoDigits(wholeSeconds % 60)}`;
}

/** Formats a position to a tenth of a second. Ties round to even, as in Python. */
function formatPrecisePosition(seconds) {
  const tenths = (10 * seconds) % 1 === 0.5 ? 2 * Math.round(5 * seconds) : Math.round(10 * seconds);
  return `${formatPosition(tenths / 10)}.${tenths % 10}`;
}

/** Formats the time of day, with the zone if it is ambiguous; or the position in an undated video. */
function formatTime(timeline, seconds, withZone = false) {
  if (!isDated(timeline)) return formatPosition(seconds);
  const { abbreviation, isAmbiguous } = getTimezoneAt(timeline, seconds);
  return formatIsoTime(timeline, seconds).slice(11, 19) + (withZone || isAmbiguous ? ` ${abbreviation}` : "");
}

const formatDateTime = (timeline, seconds, withZone) =>
  (isDated(timeline) ? `${formatDate(timeline, seconds)} ` : "") + formatTime(timeline, seconds, withZone);

function formatTimeRange({ timeline, startS, endS }) {
  if (!isDated(timeline)) return `${formatPrecisePosition(startS)} – ${formatPrecisePosition(endS)}`;
  return `${formatDateTime(timeline, startS)} – ${formatTime(timeline, endS)}`;
}
