// A list of events that has only its visible rows in the DOM. The review page and the application both use it.

const ROW_HEIGHT_PX = 84;
const MAX_LIST_LENGTH = 200_000; // Browsers limit the height of an element.
const MARK_TAGS = { true: "✓ true", false: "✕ false" };
// The most likely kind of a unit that is almost certainly normal is noise, so it is not shown below this probability.
const MIN_KIND_PROBABILITY = 0.1;

/** Returns whether "normal" is more probable than all kinds of incident together. */
const isUncertain = (probability) => probability < 0.5;
const qualifyKind = (kind, probability) => (kind && isUncertain(probability) ? `possibly ${kind}` : kind);

/** Creates a row. Without `imageUrl`, its thumbnail is a canvas for the caller to draw on. */
function createListRow({ name, timeRange, rank, score, imageUrl }) {
  const createSpan = (className, ...children) => createElement("span", { className }, ...children);
  const thumbnail = imageUrl ? createElement("img", { alt: "", src: imageUrl, onerror: () => thumbnail.remove() }) : createElement("canvas");
  return createElement("button", { className: "row" },
    createSpan("thumbnail", thumbnail, createSpan("rank", rank ?? "")),
    createSpan("details",
      createSpan("title", createElement("b", { className: "kind" }), createSpan("tag"), createSpan("score", score)),
      createSpan("name", name),
      createSpan("time-range muted", timeRange),
    ),
  );
}

function updateListRow(element, { title, tag, verdict, isCurrent, isDimmed }) {
  element.ariaCurrent = isCurrent;
  element.dataset.verdict = verdict;
  element.classList.toggle("uncertain", isDimmed);
  element.querySelector(".kind").textContent = title;
  element.querySelector(".tag").textContent = tag;
}

/** A subclass implements `createRow(item)` and `updateRow(element, item)`. `container`'s first child holds the rows. */
class VirtualList {
  items = [];

  constructor(container, onOpen) {
    Object.assign(this, { container, onOpen, content: container.firstElementChild });
    container.onscroll = () => this.render();
    new ResizeObserver(() => this.render()).observe(container);
  }

  setItems(items) {
    this.items = items.slice(0, MAX_LIST_LENGTH);
    this.content.style.height = `${this.items.length * ROW_HEIGHT_PX}px`;
  }

  scrollToIndex(index) {
    const { container } = this;
    const top = index * ROW_HEIGHT_PX;
    if (top >= 0) container.scrollTop = Math.min(top, Math.max(container.scrollTop, top + ROW_HEIGHT_PX - container.clientHeight));
  }

  render() {
    const { container, content } = this;
    const firstIndex = Math.max(0, Math.floor(container.scrollTop / ROW_HEIGHT_PX) - 2);
    const items = this.items.slice(firstIndex, firstIndex + Math.ceil(container.clientHeight / ROW_HEIGHT_PX) + 5);
    const elements = new Map([...content.children].map((element) => [element.item, element]));
    for (const [item, element] of elements) if (!items.includes(item)) element.remove();
    items.forEach((item, index) => {
      const element = elements.get(item) ?? Object.assign(this.createRow(item), { item, onclick: () => this.onOpen(item) });
      if (content.children[index] !== element) content.insertBefore(element, content.children[index] ?? null);
      element.style.top = `${(firstIndex + index) * ROW_HEIGHT_PX}px`;
      this.updateRow(element, item);
    });
  }
}
