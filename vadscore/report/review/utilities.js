// The scripts of this directory are concatenated into one module. Only review.js and review_view.js belong to the
// offline page. The others define components without global state, which take their elements and data as arguments.

/** Returns the first index in [low, high) for which a monotonic `predicate` is true, or `high`. */
function bisect(low, high, predicate) {
  while (low < high) {
    const middle = (low + high) >> 1;
    if (predicate(middle)) high = middle;
    else low = middle + 1;
  }
  return low;
}

const getElement = (id) => document.getElementById(id);
const clamp = (value, minimum, maximum) => Math.max(minimum, Math.min(maximum, value));
const padTwoDigits = (number) => String(number).padStart(2, "0");
const formatNumber = (number) => number.toLocaleString("en");
const formatCount = (count, noun) => `${formatNumber(count)} ${noun}${count === 1 ? "" : "s"}`;

/** Returns the parts of `intervals` outside `removed`. An interval is [start, end, ...fields], half-open. */
function subtractIntervals(intervals, removed) {
  for (const [from, to] of removed) {
    intervals = intervals
      .flatMap(([start, end, ...fields]) => [[start, Math.min(end, from), ...fields], [Math.max(start, to), end, ...fields]])
      .filter(([start, end]) => start < end);
  }
  return intervals;
}

/** Returns the union of `intervals`, as sorted [start, end] pairs that do not touch. */
function mergeIntervals(intervals) {
  const merged = [];
  for (const [start, end] of [...intervals].sort((a, b) => a[0] - b[0])) {
    const previous = merged.at(-1);
    if (previous && start <= previous[1]) previous[1] = Math.max(previous[1], end);
    else merged.push([start, end]);
  }
  return merged;
}

/** JSON values in localStorage, which a browser may deny or exhaust. Writing null deletes a key. */
class BrowserStorage {
  isWritable = true;

  read(key) {
    try {
      return JSON.parse(localStorage.getItem(key));
    } catch {
      return null;
    }
  }

  write(key, value) {
    try {
      if (value === null) localStorage.removeItem(key);
      else localStorage.setItem(key, JSON.stringify(value));
    } catch {
      this.isWritable = false;
    }
  }
}

/** Children that are strings become text nodes, never markup. */
function createElement(tagName, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tagName), properties);
  element.append(...children);
  return element;
}
