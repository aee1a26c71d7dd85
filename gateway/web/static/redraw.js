// Keeps a page current. The server draws everything, and this patches it in.
import { morphChildren } from "./morph.js";

const RELOAD_MS = 60_000;
const isLive = "live" in document.body.dataset;
const isUrgent = location.pathname.endsWith("/approvals");
const loads = new WeakMap(); // for each [data-load] element: what it was last filled from, and when
let drawnVersion = document.body.dataset.version;
let latestVersion = drawnVersion;
let isRedrawing = false;
let restsUntil = 0; // a page that is slow to draw is drawn less often

async function fetchPage(address) {
  const response = await fetch(address);
  return { ok: response.ok, page: new DOMParser().parseFromString(await response.text(), "text/html") };
}

function patch(old, fresh) {
  const focused = document.activeElement;
  document.dispatchEvent(new Event("redrawing"));
  morphChildren(old, fresh);
  if (focused !== document.activeElement) focused.focus({ preventScroll: true }); // it was moved
  document.dispatchEvent(new Event("redrawn"));
}

export async function redraw() {
  if (isRedrawing) return;
  isRedrawing = true;
  const began = Date.now();
  try {
    const version = latestVersion;
    const { ok, page } = await fetchPage(location.pathname + location.search);
    if (ok) patch(document.querySelector("main"), page.querySelector("main"));
    drawnVersion = page.body.dataset.version || version;
  } catch (error) {
    if (!(error instanceof TypeError)) throw error; // the pulse reports a gateway that has stopped
  } finally {
    isRedrawing = false;
    restsUntil = Date.now() + 3 * (Date.now() - began);
  }
}

async function fill(element) {
  const load = { address: element.dataset.load, version: latestVersion, at: Infinity };
  loads.set(element, load);
  const answer = await fetchPage(load.address).catch(() => null);
  load.at = Date.now();
  if (!answer?.ok) load.version = null;
  if (answer && element.dataset.load === load.address) {
    patch(element, answer.page.querySelector("main") ?? answer.page.body); // an error comes as a whole page
  }
}

function fillWhatIsDue() {
  for (const element of document.querySelectorAll("[data-load]")) {
    const load = loads.get(element);
    const isStale = load && load.version !== latestVersion && Date.now() - load.at > RELOAD_MS;
    if (load?.address !== element.dataset.load || isStale) fill(element);
  }
}

// A hidden tab catches up when it is shown.
function catchUp() {
  if (document.hidden) return;
  if (isLive && latestVersion !== drawnVersion && (isUrgent || Date.now() >= restsUntil)) redraw();
  fillWhatIsDue();
}

document.addEventListener("pulse", ({ detail: pulse }) => {
  document.getElementById("status").textContent = pulse.problem ?? (isLive ? "Live" : "");
  if (pulse.problem) return;
  latestVersion = pulse.version;
  catchUp();
});
document.addEventListener("visibilitychange", catchUp);
document.addEventListener("redrawn", fillWhatIsDue);
fillWhatIsDue();
