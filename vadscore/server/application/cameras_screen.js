// The cameras with their pictures and states, and the latest alerts.

const CAMERA_REFRESH_MS = 2000;
const MAX_ALERTS = 200;

class CamerasScreen {
  #cards = new Map();
  #refreshTimer;

  constructor(overview, formatter) {
    this.overview = overview;
    this.alertList = new EventList(getElement("alert-list"), formatter, ({ id }) => navigate("events", id, { order: "alerts" }));
  }

  async show(_, __, signal) {
    signal.addEventListener("abort", () => clearTimeout(this.#refreshTimer));
    await Promise.all([this.#refreshCameras(signal), this.loadAlerts(signal)]);
  }

  async loadAlerts(signal) {
    const previousItems = new Set(this.alertList.items);
    const { last_time: lastTime } = this.overview;
    const since = lastTime && new Date(1000 * (lastTime - DAY_S)).toISOString();
    const alerts = await requestJson(buildUrl("api/events", { alerts: true, order: "time", since, limit: MAX_ALERTS }), { signal });
    const receivedMeanwhile = this.alertList.items.filter((event) => !previousItems.has(event));
    this.alertList.setItems(alerts);
    for (const event of receivedMeanwhile.reverse()) this.addAlert(event);
    this.alertList.render();
  }

  /** The end of an alert replaces its start. */
  addAlert(event) {
    const { items } = this.alertList;
    const isKnown = items.some(({ id }) => id === event.id);
    this.alertList.setItems(isKnown ? items.map((item) => (item.id === event.id ? event : item)) : [event, ...items].slice(0, MAX_ALERTS));
    this.alertList.render();
  }

  async #refreshCameras(signal) {
    try {
      if (document.hidden && this.#cards.size) return;
      const states = new Map(Object.entries(await requestJson("api/cameras", { signal })));
      for (const [name, card] of this.#cards) if (!states.has(name) && this.#cards.delete(name)) card.remove();
      for (const [name, camera] of states) this.#updateCard(name, camera);
      getElement("no-cameras").hidden = states.size > 0;
    } catch (error) {
      if (error.status !== 0) throw error; // The banner reports a lost connection.
    } finally {
      if (!signal.aborted) this.#refreshTimer = setTimeout(() => this.#refreshCameras(signal), CAMERA_REFRESH_MS);
    }
  }

  #createCard(name) {
    const image = createElement("img", { alt: "", loading: "lazy", src: buildUrl("api/cameras/picture", { camera: name }) });
    const createLink = (text, ...route) => createElement("a", { href: buildRoute(...route) }, text);
    return createElement("section", { className: "panel camera-card" },
      createElement("div", { className: "stage" }, image),
      createElement("div", { className: "buttons" }, createElement("h2", {}, name), createElement("span", { className: "camera-state" })),
      createElement("div", { className: "warning" }),
      createElement("div", { className: "buttons" },
        createLink("Events", "events", null, { camera: name }), " · ",
        ...(this.overview.can_search ? [createLink("More like this", "events", null, { like_camera: name }), " · "] : []),
        createLink("Zones and rules", "camera", name),
      ),
    );
  }

  #updateCard(name, { state, failure_reason: failureReason }) {
    const isNew = !this.#cards.has(name);
    if (isNew) this.#cards.set(name, getElement("camera-cards").appendChild(this.#createCard(name)));
    const card = this.#cards.get(name);
    const image = card.querySelector("img");
    card.dataset.health = state === "online" ? "good" : state === "recorded" ? "recorded" : "bad";
    card.querySelector(".camera-state").textContent = state;
    card.querySelector(".warning").textContent = state === "online" ? "" : failureReason;
    // A picture that is still loading, or off screen, is not requested again.
    if (!isNew && state === "online" && image.complete) image.src = buildUrl("api/cameras/picture", { camera: name, time: Date.now() });
  }
}
