// Keeps a page current, and sends answers to held calls. The server draws everything; this only swaps it in.
"use strict";

const BASE = "/_gateway/";
const statusLine = document.getElementById("status");

if (location.hash.startsWith("#key=")) {
  localStorage.setItem("key", location.hash.slice(5));
  history.replaceState(null, "", location.pathname + location.search);
}
const owner = () => ({ Authorization: `Bearer ${localStorage.getItem("key")}` });
let version = document.body.dataset.version;

function busy() {
  const field = document.activeElement.matches("input:not([type=checkbox]), select");
  return field || !getSelection().isCollapsed;
}

async function redraw() {
  const response = await fetch(location.pathname + location.search);
  if (!response.ok) return;
  const fresh = new DOMParser().parseFromString(await response.text(), "text/html").querySelector("main");
  const main = document.querySelector("main");
  for (const old of main.querySelectorAll("details[id], input[id], select[id]")) {
    const twin = fresh.querySelector(`#${CSS.escape(old.id)}`);
    for (const key of ["open", "checked", "value"]) if (twin && key in old) twin[key] = old[key];
  }
  const moved = [...main.querySelectorAll("[data-answer]")].some((old) => !fresh.querySelector(`#${CSS.escape(old.id)}`));
  const focused = document.activeElement;
  const same = (one) => (focused.id ? one.id === focused.id : focused.href && one.href === focused.href);
  main.replaceChildren(...fresh.childNodes);
  [...main.querySelectorAll("a, button, input")].find(same)?.focus({ preventScroll: true });
  if (moved) { // a click aimed at one held call must not land on another that has just taken its place
    const buttons = main.querySelectorAll("[data-answer]");
    buttons.forEach((button) => (button.disabled = true));
    setTimeout(() => buttons.forEach((button) => (button.disabled = false)), 600);
  }
}

async function pulse() {
  try {
    const response = await fetch(`${BASE}pulse`, { headers: owner() });
    if (!response.ok) throw new Error(response.status === 401 ? "Signed out: open the printed address" : "Not available");
    const state = await response.json();
    const badge = document.getElementById("waiting");
    badge.textContent = state.waiting;
    badge.hidden = !state.waiting;
    if (state.version !== version && "live" in document.body.dataset && !busy()) {
      await redraw();
      version = state.version;
    }
    if (!statusLine.dataset.kept) statusLine.textContent = "live" in document.body.dataset ? "Live" : "";
  } catch (error) {
    statusLine.textContent = error instanceof TypeError ? "The gateway has stopped" : error.message;
  }
  for (const left of document.querySelectorAll("[data-until]")) {
    left.textContent = Math.max(0, Math.round(left.dataset.until - Date.now() / 1000));
  }
  setTimeout(pulse, 1000);
}

document.addEventListener("click", async (event) => {
  const button = event.target.closest("[data-answer]");
  if (!button) return;
  const response = await fetch(BASE + button.dataset.answer, { method: "POST", headers: owner() });
  statusLine.dataset.kept = response.ok ? "" : "yes";
  statusLine.textContent = response.ok ? "Answered" : response.status === 401 ? "Open the printed address to answer" : "That call is no longer waiting";
  await redraw();
});

pulse();
