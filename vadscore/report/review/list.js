// The review page's list of events, days or marks.

const MAX_NAME_LENGTH = 48;
const DAY_TAGS = { true: "✓ true", false: "all normal", normal: "all normal", "partly true": "has a true mark", "partly false": "partly normal" };
const SEGMENT_TAGS = { ...MARK_TAGS, normal: "marked normal" };

/** Returns a function that shortens one of `names`, keeping its start, its end, and where it diverges from others. */
function createNameShortener(names) {
  const sortedNames = [...new Set(names)].sort();
  const commonPrefixLengths = sortedNames.map((name, index) => {
    let length = 0;
    while (length < name.length && name[length] === sortedNames[index - 1]?.[length]) length++;
    return length;
  });
  return (name) => {
    if (name.length <= MAX_NAME_LENGTH) return name;
    const index = bisect(0, sortedNames.length, (i) => sortedNames[i] >= name);
    const keptOffsets = [4, name.length - 4];
    for (const [start, direction] of [[index, -1], [index + 1, 1]]) {
      let shortest = Infinity;
      for (let i = start; commonPrefixLengths[i] > 0; i += direction) {
        if (commonPrefixLengths[i] < shortest) keptOffsets.push((shortest = commonPrefixLengths[i]));
      }
    }
    const isKept = (offset) => keptOffsets.some((keptOffset) => Math.abs(offset - keptOffset) <= 6);
    return name
      .replace(/./gsu, (character, offset) => (isKept(offset) ? character : "\0"))
      .replace(/\0+/g, (removed, offset) => (removed.length > 3 ? "…" : name.slice(offset, offset + removed.length)));
  };
}

class SegmentList extends VirtualList {
  /** The item that contains this row is highlighted. */
  highlightedRow = -1;

  /** `previews` has `alertImages`, `thumbnails` and `descriptions`, each as sorted [row, value] entries. */
  constructor(container, { table, marks, plot, previews }, onOpen) {
    super(container, onOpen);
    Object.assign(this, { table, marks, plot, previews });
    this.shortenName = createNameShortener(table.timelines.map(({ name }) => name));
  }

  /**
   * Returns the item after (`direction` 1) or before (-1) the one that contains `row`. If no item contains it, that is
   * relative to where it would be sorted: by row if `isInRowOrder`, and otherwise by score.
   */
  findAdjacentItem(row, direction, isInRowOrder) {
    const { items } = this;
    const { scores } = this.table;
    const index = items.findIndex((item) => containsRow(item, row));
    if (index >= 0) return items[index + direction];
    const isLater = ({ first, peak }) =>
      isInRowOrder ? first > row : scores[peak] < scores[row] || (scores[peak] === scores[row] && peak > row);
    return direction > 0 ? items.find(isLater) : items.findLast((item) => !isLater(item));
  }

  scrollToRow(row) {
    this.scrollToIndex(this.items.findIndex((item) => containsRow(item, row)));
  }

  createRow(item) {
    const { table, previews } = this;
    const imageUrl = table.findPeakValue(previews.alertImages, item) ?? table.findPeakValue(previews.thumbnails, item);
    const name = (item.timeline.shortName ??= this.shortenName(item.timeline.name));
    const score = table.formatScore(table.scores[item.peak]);
    const element = createListRow({ name, timeRange: formatTimeRange(item), rank: item.rank, score, imageUrl });
    element.title = item.timeline.name;
    if (!imageUrl) this.plot.drawSparkline(element.querySelector("canvas"), item);
    return element;
  }

  updateRow(element, item) {
    const { table, marks } = this;
    const isDay = item === table.getDay(item.first);
    const verdict = marks.describeVerdict(item);
    const hasLabels = table.getFiles(item).every(({ labels }) => labels);
    const labelTag = marks.isLabelled(item) ? "labelled anomalous" : hasLabels ? "labelled normal" : "";
    const genericTitle = !item.rank ? "Mark" : table.hasLowScore(item) ? "Low score" : "Event";
    const title = table.formatKind(item) ?? table.findPeakValue(this.previews.descriptions, item) ?? genericTitle;
    updateListRow(element, {
      title: isDay ? formatCount(item.eventCount, "event") : title,
      tag: (isDay ? DAY_TAGS : SEGMENT_TAGS)[verdict] ?? (verdict || labelTag),
      verdict,
      isCurrent: containsRow(item, this.highlightedRow),
      isDimmed: !isDay && isUncertain(table.rows.prob[item.peak]),
    });
  }
}
