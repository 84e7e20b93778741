// The list of events with its search, filters and timeline. The route's parameters are its whole state.

const MAX_LISTED_EVENTS = 200;
const SEARCH_KEYS = ["ask", "like", "like_camera", "select"];

class EventsScreen {
  #parameters = {};
  #loadedQuery = null;
  #pendingJump = null;

  constructor(overview, formatter) {
    Object.assign(this, { overview, filters: getElement("event-filters"), screen: getElement("events-screen") });
    this.list = new EventList(getElement("event-list"), formatter, ({ id }) => navigate("events", id, this.#parameters));
    this.panel = new EventPanel(overview, formatter, (event) => this.#updateMark(event));
    this.timeline = new DayTimeline(getElement("timeline"), formatter, (time, camera) => this.#jumpTo(time, camera));
    this.filters.onchange = ({ target }) => target.name && this.#changeParameters({ [target.name]: target.value });
    this.filters.onsubmit = (event) => event.preventDefault();
    getElement("jump").onchange = ({ target }) => target.value && this.#jumpTo(this.timeline.findTime(target.valueAsNumber / 1000));
    getElement("search-form").onsubmit = (event) => {
      event.preventDefault();
      const cleared = Object.fromEntries([...SEARCH_KEYS, "order", "type", "object", "zone"].map((key) => [key, ""]));
      this.#changeParameters({ ...cleared, ask: getElement("phrase").value.trim() });
      getElement("phrase").blur();
    };
    getElement("save-search").onclick = () => this.#openSaveDialog();
    getElement("previous").onclick = () => this.#openAdjacentEvent(-1);
    getElement("next").onclick = () => this.#openAdjacentEvent(1);
    getElement("filter-panel").open = matchMedia("(min-width: 861px)").matches;
    const clickButton = (id) => () => getElement(id).click();
    bindShortcuts({
      t: clickButton("true"), f: clickButton("false"), u: clickButton("clear"), n: clickButton("next"), p: clickButton("previous"),
      " ": () => this.panel.togglePlayback(),
    }, () => this.screen.checkVisibility());
  }

  /** Returns whether the unfiltered list of a small run has changed, unless the user is watching an event or typing. */
  async isOutdated() {
    const { items } = this.list;
    const isIdle = () => this.#loadedQuery === "{}" && !this.list.currentId && !getElement("event-controls").matches(":focus-within");
    if (!isIdle() || document.hidden || items.length >= MAX_LISTED_EVENTS) return false;
    const summarise = (events) => events.map(({ id, end }) => `${id}:${end}`).join();
    const events = await requestJson(buildUrl("api/events", { top: MAX_LISTED_EVENTS, limit: MAX_LISTED_EVENTS }));
    return isIdle() && summarise(events) !== summarise(items);
  }

  #changeParameters(changes) {
    navigate("events", null, { ...this.#parameters, ...changes });
  }

  #renderControls() {
    const { cameras, source_types: sourceTypes, object_classes: objectClasses, can_search: canSearch, last_time: lastTime } = this.overview;
    const parameters = this.#parameters;
    const isSearch = Boolean(parameters.ask || parameters.like || parameters.like_camera);
    const optionsByName = {
      camera: cameras.map(({ name }) => name), type: sourceTypes, object: objectClasses, zone: [...new Set(cameras.flatMap(({ zones }) => zones))],
    };
    for (const [name, values] of Object.entries(optionsByName)) {
      const select = this.filters.elements[name];
      select.replaceChildren(select.options[0], ...values.map((value) => new Option(value, value)));
      select.hidden = !values.length || (isSearch && name !== "camera");
    }
    this.filters.elements.type.options[0].text = parameters.order ? "Any type" : "Incidents"; // Scores of two types do not compare.
    this.filters.elements.order.hidden = isSearch;
    const inputs = [...this.filters.elements].filter(({ name }) => name);
    for (const input of inputs) input.value = parameters[input.name] ?? "";
    for (const element of this.screen.querySelectorAll(".dated")) element.hidden = !lastTime;
    const activeCount = inputs.filter(({ value }) => value).length;
    getElement("filter-count").textContent = activeCount ? `(${activeCount} set)` : "";
    getElement("reset-filters").hidden = !Object.keys(parameters).length;
    getElement("search-form").hidden = !canSearch;
    getElement("phrase").value = parameters.ask ?? "";
    getElement("save-search").hidden = !parameters.ask || !cameras.length;
  }

  async show(eventId, parameters, signal) {
    const query = JSON.stringify(parameters);
    this.#parameters = parameters;
    this.list.currentId = eventId;
    getElement("close-event").href = buildRoute("events", null, parameters);
    if (query !== this.#loadedQuery) {
      this.#loadedQuery = null;
      this.panel.show(null);
      this.#renderControls();
      // An event that the server already knows opens without waiting for the list.
      if (eventId) requestJson(buildEventUrl(eventId), { signal }).then((event) => this.panel.event ?? this.panel.show(event), () => {});
      if (await this.#loadEvents(signal)) this.#loadedQuery = query;
    }
    if (this.#pendingJump) return this.#jumpTo(...this.#pendingJump);
    const index = this.list.items.findIndex(({ id }) => id === eventId);
    const event = this.list.items[index] ?? (eventId && (await requestJson(buildEventUrl(eventId), { signal })));
    this.timeline.showEvents(this.list.items, eventId);
    if (!event || event.id !== this.panel.event?.id) this.panel.show(event || null);
    this.list.scrollToIndex(index);
    this.list.render();
  }

  hide() {
    this.#loadedQuery = null;
    this.#pendingJump = null;
    this.panel.show(null);
  }

  /** Returns whether the request succeeded. If not, the caption says why. */
  async #loadEvents(signal) {
    const { order, date, ...options } = this.#parameters;
    const caption = getElement("event-caption");
    const isSearch = options.ask || options.like || options.like_camera;
    caption.textContent = isSearch ? "Searching…" : "Loading…";
    this.list.setItems([]);
    this.list.render();
    try {
      const dayRequest = this.overview.last_time && requestJson(buildUrl("api/timeline", { date }), { signal }).then((day) => {
        this.day = day;
        this.timeline.setDay(day);
        this.timeline.showEvents(this.list.items, this.list.currentId);
      });
      if (date && dayRequest) {
        await dayRequest;
        Object.assign(options, { since: new Date(1000 * this.day.start).toISOString(), until: new Date(1000 * this.day.end).toISOString() });
      }
      const listsAlerts = order === "alerts" && !isSearch;
      // The mark filter applies after `top`, so it needs more candidates.
      const selection = listsAlerts ? { alerts: true, order: "time" } : { top: (options.mark ? 10 : 1) * MAX_LISTED_EVENTS };
      const url = buildUrl("api/events", { ...options, ...selection, limit: MAX_LISTED_EVENTS });
      this.list.setItems(await requestJson(url, { signal }));
      caption.textContent = this.#describeList(listsAlerts);
      return true;
    } catch (error) {
      if (!(error instanceof ApiError)) throw error;
      caption.textContent = error.message;
      return false;
    }
  }

  #describeList(listsAlerts) {
    const { ask, like, like_camera: likeCamera, select } = this.#parameters;
    const { length } = this.list.items;
    if (!length && !Object.keys(this.#parameters).length) return "No events yet. They appear here once footage has been scored.";
    if (!length) return listsAlerts ? "No alerts pass these filters." : "No events pass these filters.";
    const count = (length === MAX_LISTED_EVENTS ? "The first " : "") + formatCount(length, listsAlerts ? "alert" : "event");
    if (ask) return `${count}, those most like “${ask}” first.`;
    if (like || likeCamera) return `${count}, those most like the picture first.`;
    return `${count}, ${listsAlerts ? "newest" : "highest"} first${select === "learned" ? ", by what was learned" : ""}.`;
  }

  /** Narrows the list to the timeline's day, and opens the event nearest to `time`. */
  #jumpTo(time, camera) {
    this.#pendingJump = null;
    if (this.#parameters.date !== this.day.date) {
      this.#pendingJump = [time, camera];
      return this.#changeParameters({ date: this.day.date });
    }
    const getDistance = (event) => Math.max(0, Date.parse(event.time) / 1000 - time, time - Date.parse(event.end_time) / 1000);
    const [nearest] = this.list.items.filter((event) => !camera || event.camera === camera).sort((a, b) => getDistance(a) - getDistance(b));
    if (nearest) navigate("events", nearest.id, this.#parameters);
    else showToast("No listed event is near that time.");
    this.list.render();
  }

  #openAdjacentEvent(direction) {
    const event = this.list.items[this.list.items.findIndex(({ id }) => id === this.list.currentId) + direction];
    if (event) navigate("events", event.id, this.#parameters);
    else showToast(`That is the ${direction > 0 ? "end" : "start"} of the list.`);
  }

  #updateMark({ id, mark }) {
    for (const event of this.list.items) if (event.id === id) event.mark = mark;
    this.list.render();
  }

  #openSaveDialog() {
    const { ask: phrase, camera } = this.#parameters;
    const dialog = getElement("save-search-dialog");
    const checkboxes = this.overview.cameras.map(({ name }) => createElement("input", { type: "checkbox", value: name, checked: !camera || name === camera }));
    getElement("save-search-title").textContent = `Alert on “${phrase}” at these cameras`;
    getElement("search-cameras").replaceChildren(...checkboxes.map((checkbox) => createElement("label", {}, checkbox, ` ${checkbox.value}`)));
    dialog.returnValue = "";
    dialog.onclose = async () => {
      const names = checkboxes.filter(({ checked }) => checked).map(({ value }) => value);
      if (dialog.returnValue !== "save" || !names.length) return;
      for (const name of names) await updateCameraSettings(name, ({ ask }) => ({ ask: [...new Set([...ask, phrase])] }));
      showToast(`“${phrase}” now raises alerts at ${formatCount(names.length, "camera")}.`);
    };
    dialog.showModal();
  }
}
