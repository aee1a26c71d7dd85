// Sends answers to held calls. One click answers one call, and only the call that it was aimed at.
import { asOwner } from "./pulse.js";
import { redraw } from "./redraw.js";

const PAUSE_MS = 900; // longer than a double click, and than it takes to see that a card has moved
const pausedUntil = new WeakMap();
let places = new Map();

const buttons = () => [...document.querySelectorAll("[data-answer]")];
const isPaused = (button) => performance.now() < pausedUntil.get(button);

function placeOf(button) {
  const { x, y } = button.getBoundingClientRect();
  return `${Math.round(x)} ${Math.round(y)}`;
}

function showPauses() {
  for (const button of buttons()) button.ariaDisabled = isPaused(button) ? "true" : null;
}

function pause(chosen) {
  for (const button of chosen) pausedUntil.set(button, performance.now() + PAUSE_MS);
  showPauses();
  setTimeout(showPauses, PAUSE_MS + 20);
}

async function send(address) {
  const response = await asOwner(address, "POST").catch(() => null);
  if (!response) return "The gateway has stopped.";
  if (response.status === 401) return "To answer, open the address that the gateway printed.";
  return response.ok ? "" : await response.text();
}

document.addEventListener("redrawing", () => {
  places = new Map(buttons().map((button) => [button, placeOf(button)]));
});
document.addEventListener("redrawn", () => {
  pause(buttons().filter((button) => places.get(button) !== placeOf(button)));
});

document.addEventListener("keydown", (event) => {
  if (event.repeat && event.key === "Enter" && event.target.matches("[data-answer]")) event.preventDefault();
});

document.addEventListener("click", async (event) => {
  const button = event.target.closest("[data-answer]");
  if (!button || event.detail > 1 || isPaused(button)) return;
  pause(buttons());
  const notice = document.getElementById("unanswered");
  notice.textContent = await send(button.dataset.answer);
  setTimeout(() => (notice.textContent = ""), notice.textContent ? 8000 : 0);
  await redraw();
});
