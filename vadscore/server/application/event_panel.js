// One event: its clip with boxes and zones, its mark, and links to it.

const LIVE_CLIP_DELAY_MS = 60_000;
const CLIP_RETRY_MS = 3000;

class EventPanel {
  event = null;
  #scene = null;
  #markQueue = Promise.resolve();

  /** `onMarked` receives the event once the server has stored its mark. */
  constructor(overview, formatter, onMarked) {
    Object.assign(this, { formatter, onMarked, video: getElement("player"), picture: getElement("event-picture") });
    this.overlay = new FrameOverlay(getElement("event-overlay"));
    getElement("more-like").hidden = !overview.can_search;
    for (const [id, mark] of [["true", "true"], ["false", "false"], ["clear", null]]) getElement(id).onclick = () => this.setMark(mark);
    getElement("copy-link").onclick = () => this.#copyLink();
    this.picture.onerror = () => (this.picture.hidden = true);
    this.video.onloadeddata = () => this.#showClip();
    this.video.onerror = () => this.#reportMissingClip();
    this.video.ontimeupdate = () => this.#drawOverlay();
  }

  show(event) {
    const { video, picture } = this;
    this.event = event;
    this.#scene = null;
    getElement("no-event").hidden = Boolean(event);
    getElement("event-details").hidden = !event;
    getElement("events-screen").classList.toggle("has-event", Boolean(event));
    video.removeAttribute("src");
    video.load();
    if (!event) return;
    const { id } = event;
    getElement("event-title").textContent = `${event.camera ?? event.video}: ${this.formatter.formatTitle(event)}`;
    getElement("event-time").textContent = `${this.formatter.formatTime(event)} · score ${event.score.toFixed(3)}`;
    getElement("more-like").href = buildRoute("events", null, { like: id });
    Object.assign(getElement("save-clip"), { href: buildEventUrl(id, "clip"), download: `event-${id}.mp4` });
    picture.removeAttribute("src"); // Otherwise the previous event's picture stays until this one has loaded.
    picture.src = buildEventUrl(id, "picture");
    this.#loadClip();
    this.#setClipStatus(false, "Loading the clip…");
    this.#renderMark();
  }

  #loadClip() {
    this.video.src = buildEventUrl(this.event.id, "clip");
    this.video.play().catch(() => {}); // The promise is rejected if there is no clip, or another event interrupts it.
  }

  async #showClip() {
    const { event } = this;
    this.#setClipStatus(true, "");
    const scene = await requestJson(buildEventUrl(event.id, "overlay"));
    if (this.event !== event) return;
    this.#scene = scene;
    this.#drawOverlay();
  }

  #setClipStatus(isPlayable, text) {
    this.video.hidden = !isPlayable;
    this.picture.hidden = isPlayable || (this.picture.complete && !this.picture.naturalWidth);
    getElement("save-clip").hidden = !isPlayable;
    getElement("clip-status").textContent = text;
    this.#drawOverlay();
  }

  /** A video element does not expose the server's message, so the clip is requested again for it. */
  async #reportMissingClip() {
    const { event } = this;
    const error = await requestJson(buildEventUrl(event.id, "clip")).then(() => null, (reason) => reason);
    if (this.event !== event) return;
    // A live clip is written once its last seconds have been captured.
    if (error?.status === 404 && Date.now() - Date.parse(event.time) < LIVE_CLIP_DELAY_MS) {
      this.#setClipStatus(false, "The clip is still being recorded…");
      setTimeout(() => this.event === event && this.#loadClip(), CLIP_RETRY_MS);
      return;
    }
    this.#setClipStatus(false, error ? `No clip: ${error.message}` : "This browser cannot play the clip. Save it to watch it elsewhere.");
    getElement("save-clip").hidden = Boolean(error);
  }

  /** Pictures and clips of files have the zone and box in their pixels. Only a live clip, which is not re-encoded, needs this. */
  #drawOverlay() {
    const { video } = this;
    const scene = this.#scene;
    const shapes = scene && !video.hidden ? [...listZoneShapes(scene.zones), ...findBoxShapes(scene.frames, video.currentTime)] : [];
    this.overlay.draw(video, shapes);
  }

  #renderMark() {
    for (const id of ["true", "false"]) getElement(id).ariaPressed = this.event?.mark === id;
    getElement("clear").disabled = !this.event?.mark;
  }

  /** Marks are sent in order, and shown only once the server has stored them. */
  setMark(mark) {
    const { event } = this;
    if (!event) return;
    this.#markQueue = this.#markQueue
      .then(async () => {
        await requestJson(buildEventUrl(event.id, "mark"), { method: "PUT", body: { mark } });
        event.mark = mark;
        this.#renderMark();
        this.onMarked(event);
      })
      .catch((error) => showToast(`The mark was not saved. ${error.message}`));
  }

  togglePlayback() {
    if (this.video.paused) this.video.play().catch(() => {});
    else this.video.pause();
  }

  /** Browsers offer the clipboard only over HTTPS and on loopback. */
  async #copyLink() {
    const link = location.href; // It has the list's query too, by which a restarted server finds the event.
    try {
      await navigator.clipboard.writeText(link);
      showToast("The link was copied. It opens for anyone who is signed in.");
    } catch {
      showToast(link);
    }
  }
}
