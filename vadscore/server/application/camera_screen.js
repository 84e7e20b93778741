// One camera's zones, ignored regions, rules and alert types. Each change is saved to the site file at once.

const ALERT_TYPE_NAMES = { incident: "Incidents", unusual: "Unusual activity", tamper: "Tampering", offline: "Camera offline" };
const OBJECT_NAMES = { abandoned: "something left behind", removed: "something taken away" };
const DRAWING_HINTS = {
  zone: "Click each corner of the zone, then name it. An object is in a zone when its feet or wheels are.",
  ignored: "Click two opposite corners of the region. The detector will not see it.",
};

/** Applies `computeChanges` to the current settings, not to those on screen, so that another user's changes are kept. */
async function updateCameraSettings(camera, computeChanges) {
  const url = buildUrl("api/cameras/settings", { camera });
  return requestJson(url, { method: "PATCH", body: computeChanges(await requestJson(url)) });
}

const removeItem = (items, removed) => items.filter((item) => JSON.stringify(item) !== JSON.stringify(removed));

function describeRule({ object, ask, zone, between, min_duration: minDuration }) {
  const parts = [ask ? `“${ask}”` : OBJECT_NAMES[object] ?? object, zone && `in ${zone}`, between && `from ${between.replace("-", " to ")}`];
  return [...parts, minDuration && `for ${minDuration} s`].filter(Boolean).join(" ");
}

class CameraScreen {
  #name;
  #settings;
  /** The shape being drawn, as { kind, points }, or null. */
  #draft = null;

  constructor(overview) {
    Object.assign(this, { overview, picture: getElement("camera-picture"), ruleForm: getElement("rule-form") });
    this.overlay = new FrameOverlay(getElement("camera-overlay"));
    this.overlay.svg.onclick = (event) => this.#addPoint(this.overlay.getPoint(event));
    this.picture.onload = this.picture.onerror = () => this.#settings && this.#renderDraft();
    getElement("add-zone").onclick = () => this.#setDraft({ kind: "zone", points: [] });
    getElement("add-ignored").onclick = () => this.#setDraft({ kind: "ignored", points: [] });
    getElement("cancel-drawing").onclick = () => this.#setDraft(null);
    for (const [form, submit] of [[getElement("zone-form"), () => this.#addZone()], [this.ruleForm, () => this.#addRule()]]) {
      form.onsubmit = (event) => {
        event.preventDefault();
        submit();
      };
    }
    const { object, ask } = this.ruleForm.elements;
    object.append(...overview.object_classes.map((name) => new Option(OBJECT_NAMES[name] ?? name, name)), new Option("a phrase…", ""));
    this.ruleForm.onchange = () => {
      ask.required = !object.value;
      ask.parentElement.hidden = !ask.required;
    };
  }

  async show(name, _, signal) {
    this.#name = name;
    this.#settings = null;
    this.#draft = null;
    getElement("camera-name").textContent = name;
    getElement("settings-fields").disabled = true;
    this.overlay.draw(null, []);
    this.picture.removeAttribute("src");
    this.picture.src = buildUrl("api/cameras/picture", { camera: name, time: Date.now() });
    this.#render(await requestJson(buildUrl("api/cameras/settings", { camera: name }), { signal }));
  }

  async #save(computeChanges) {
    const name = this.#name;
    const fields = getElement("settings-fields");
    let settings = this.#settings;
    fields.disabled = true;
    try {
      settings = await updateCameraSettings(name, computeChanges);
      showToast("Saved.");
    } finally {
      if (name === this.#name) this.#render(settings);
    }
    await refreshOverview();
  }

  #setDraft(draft) {
    this.#draft = draft;
    this.#renderDraft();
  }

  async #addPoint(point) {
    const { kind, points } = this.#draft;
    points.push(point);
    this.#renderDraft();
    if (kind !== "ignored" || points.length < 2) return;
    const [[left, right], [top, bottom]] = [0, 1].map((axis) => points.map((corner) => corner[axis]).sort((a, b) => a - b));
    this.#setDraft(null);
    await this.#save(({ ignore }) => ({ ignore: [...ignore, [left, top, right, bottom]] }));
  }

  async #addZone() {
    const input = getElement("zone-name");
    await this.#save(({ zones }) => ({ zones: { ...zones, [input.value.trim()]: this.#draft.points } }));
    input.value = "";
    this.#setDraft(null);
  }

  async #addRule() {
    const { object, ask, zone, from, to, min_duration: minDuration } = Object.fromEntries(new FormData(this.ruleForm));
    const between = from || to ? `${from || "00:00"}-${to || "24:00"}` : "";
    const fields = { ...(object ? { object } : { ask }), zone, between, min_duration: Number(minDuration) };
    const rule = Object.fromEntries(Object.entries(fields).filter(([, value]) => value));
    await this.#save(({ rules }) => ({ rules: [...rules, rule] }));
    this.ruleForm.reset();
    this.ruleForm.onchange();
  }

  #createListItem(text, computeRemoval) {
    const button = createElement("button", { ariaLabel: `Remove ${text}`, onclick: () => this.#save(computeRemoval) }, "Remove");
    return createElement("li", {}, createElement("span", {}, text), button);
  }

  #render(settings) {
    const { zones, ignore, rules, ask, alerts } = (this.#settings = settings);
    getElement("settings-fields").disabled = false;
    getElement("alert-types").replaceChildren(...Object.keys(ALERT_TYPE_NAMES).map((type) => {
      const onchange = ({ target }) => this.#save((current) => ({ alerts: [...removeItem(current.alerts, type), ...(target.checked ? [type] : [])] }));
      const checkbox = createElement("input", { type: "checkbox", checked: alerts.includes(type), onchange });
      return createElement("label", {}, checkbox, ` ${ALERT_TYPE_NAMES[type]}`);
    }));
    getElement("shape-list").replaceChildren(
      ...Object.keys(zones).map((name) => this.#createListItem(`Zone ${name}`, (current) => (
        { zones: Object.fromEntries(Object.entries(current.zones).filter(([other]) => other !== name)) }
      ))),
      ...ignore.map((box, index) => this.#createListItem(`Ignored ${index + 1}`, (current) => ({ ignore: removeItem(current.ignore, box) }))),
    );
    getElement("rule-list").replaceChildren(
      ...rules.map((rule) => this.#createListItem(describeRule(rule), (current) => ({ rules: removeItem(current.rules, rule) }))),
      ...ask.map((phrase) => this.#createListItem(`“${phrase}”`, (current) => ({ ask: removeItem(current.ask, phrase) }))),
    );
    this.ruleForm.elements.zone.replaceChildren(new Option("the whole picture", ""), ...Object.keys(zones).map((name) => new Option(name, name)));
    this.#renderDraft();
  }

  #renderDraft() {
    const draft = this.#draft;
    const { picture } = this;
    const { zones, ignore } = this.#settings;
    const isMissing = picture.complete && !picture.naturalWidth;
    getElement("drawing-hint").textContent = isMissing ? "This camera has no picture to draw on yet." : DRAWING_HINTS[draft?.kind] ?? "";
    getElement("drawing-tools").hidden = Boolean(draft) || !picture.naturalWidth;
    getElement("zone-form").hidden = !draft;
    for (const id of ["zone-name", "finish-zone"]) getElement(id).hidden = draft?.kind !== "zone";
    getElement("finish-zone").disabled = !(draft?.points.length >= 3);
    this.overlay.svg.classList.toggle("drawing", Boolean(draft));
    this.overlay.draw(picture, [
      ...ignore.map((box, index) => ({ className: "ignored", label: `Ignored ${index + 1}`, points: getBoxCorners(box) })),
      ...listZoneShapes(zones),
      ...(draft ? [{ className: "draft", points: draft.points, hasVertices: true }] : []),
    ]);
  }
}
