// Receives alerts, and shows the screen of the route in the URL's fragment: #/SCREEN/ARGUMENT?PARAMETERS.

const RECONNECT_DELAY_MS = 3000;
const STATUS_REFRESH_MS = 5000;
const overview = {};
const formatter = new EventFormatter(overview);
let screens = null;
let currentScreen = null;
let routeController = null;

function buildRoute(screen, argument, parameters) {
  return buildUrl(`#/${screen}${argument ? `/${encodeURIComponent(argument)}` : ""}`, parameters);
}

function navigate(...route) {
  location.hash = buildRoute(...route);
}

async function refreshOverview() {
  Object.assign(overview, await requestJson("api/overview"));
}

/** A screen has `show(argument, parameters, signal)`, whose signal is aborted at the next route, and may have `hide()` and `isOutdated()`. */
async function showRoute() {
  const [, routeName, argument, query] = location.hash.match(/^#\/(\w+)(?:\/([^?]*))?(?:\?(.*))?$/) ?? [];
  const name = Object.hasOwn(screens, routeName) ? routeName : overview.has_live_cameras ? "cameras" : "events";
  routeController?.abort();
  routeController = new AbortController();
  if (currentScreen !== screens[name]) currentScreen?.hide?.();
  currentScreen = screens[name];
  for (const main of document.querySelectorAll("main")) main.hidden = main.id !== `${name}-screen`;
  for (const link of document.querySelectorAll("nav a")) link.ariaCurrent = link.dataset.screen.startsWith(name);
  await currentScreen.show(argument ? decodeURIComponent(argument) : null, Object.fromEntries(new URLSearchParams(query)), routeController.signal);
}

function connectAlertStream() {
  const banner = getElement("disconnected");
  const stream = new EventSource("api/stream");
  stream.onopen = () => {
    if (!banner.hidden) screens.cameras.loadAlerts(); // Alerts may have been missed.
    banner.hidden = true;
  };
  stream.onmessage = ({ data }) => {
    const event = JSON.parse(data);
    screens.cameras.addAlert(event);
    if (event.camera && !overview.cameras.some(({ name }) => name === event.camera)) refreshOverview();
    if (event.alert === "end") return;
    const href = buildRoute("events", event.id, { order: "alerts" });
    showToast(createElement("a", { href }, `New alert at ${event.camera ?? event.video}: ${formatter.formatTitle(event)}`));
  };
  // EventSource gives up after an error status, such as a proxy's 502, and does not report which. So this reconnects itself.
  stream.onerror = () => {
    stream.close();
    banner.hidden = false;
    setTimeout(async () => {
      await refreshOverview().catch(() => {});
      connectAlertStream();
    }, RECONNECT_DELAY_MS);
  };
}

async function reloadScreen() {
  await refreshOverview();
  currentScreen.hide?.();
  await showRoute();
}

/** Shows why the server is not scoring. It also reloads an outdated screen, as while the first footage is being scored. */
async function pollStatus() {
  try {
    const { ready, detail, site_error: siteError } = await requestJson("api/status");
    const text = !ready ? `Not scoring: ${detail}` : siteError ? `The site file was not applied: ${siteError}` : "";
    Object.assign(getElement("server-status"), { textContent: text, hidden: !text });
    if (await currentScreen?.isOutdated?.()) await reloadScreen();
  } catch (error) {
    if (!(error instanceof ApiError)) throw error; // The stream's banner reports a lost connection.
  } finally {
    setTimeout(pollStatus, STATUS_REFRESH_MS);
  }
}

async function startApplication() {
  await refreshOverview();
  screens = {
    cameras: new CamerasScreen(overview, formatter),
    events: new EventsScreen(overview, formatter),
    camera: new CameraScreen(overview),
    marks: new MarksScreen(overview),
  };
  document.title = `${overview.name} · vadscore`;
  getElement("run-name").textContent = overview.name;
  getElement("application").hidden = false;
  connectAlertStream();
  addEventListener("hashchange", showRoute);
  // A click on the current screen's link fires no hashchange, and reloads the screen.
  for (const link of document.querySelectorAll("nav a")) link.addEventListener("click", () => link.hash === location.hash && reloadScreen());
  pollStatus();
  await showRoute();
}

// A sign-in link that is opened with a valid session must not leave its token in the history.
if (location.hash.startsWith("#token=")) history.replaceState(null, "", location.pathname);
addEventListener("unhandledrejection", (event) => {
  const { reason } = event;
  if (!(reason instanceof ApiError) && reason?.name !== "AbortError") return;
  event.preventDefault();
  if (reason instanceof ApiError) showToast(reason.message);
});
getElement("sign-out").onclick = async () => {
  await requestJson("api/session", { method: "DELETE" });
  location.reload();
};
startApplication();
