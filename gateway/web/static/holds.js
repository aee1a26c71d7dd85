// Says on every page that a call is held: in the tab's title, a fixed badge and, if allowed, a notification.
import { BASE } from "./pulse.js";

const title = document.title;
const notifications = new Map(); // by the held call's id
const permission = () => window.Notification?.permission;

function notify(held) {
  for (const [id, notification] of notifications) {
    if (held.some((call) => call.id === id)) continue;
    notification?.close();
    notifications.delete(id);
  }
  if (permission() !== "granted") return;
  for (const call of held.filter(({ id }) => !notifications.has(id))) {
    const isInSight = document.hasFocus() && !document.hidden;
    notifications.set(call.id, isInSight ? null : notificationOf(call));
  }
}

// The tag makes one notification of those that several tabs raise.
function notificationOf(call) {
  const notification = new Notification("A call is waiting for you", { body: call.summary, tag: call.id });
  notification.onclick = () => {
    focus();
    location.assign(`${BASE}approvals#held-${call.id}`);
  };
  return notification;
}

function showTimeLeft() {
  for (const left of document.querySelectorAll("[data-until]")) {
    left.textContent = Math.max(0, Math.round(left.dataset.until - Date.now() / 1000));
  }
}

function offerNotifications() {
  const button = document.getElementById("notify");
  if (button) button.hidden = permission() !== "default";
}

document.addEventListener("pulse", ({ detail: pulse }) => {
  const held = pulse.held ?? [];
  document.title = held.length ? `(${held.length}) Waiting · ${title}` : title;
  const count = document.getElementById("waiting");
  count.textContent = held.length;
  count.hidden = !held.length;
  const badge = document.getElementById("held-badge");
  const words = held.length === 1 ? "1 call is waiting" : `${held.length} calls are waiting`;
  if (badge.textContent !== words) badge.textContent = words;
  badge.hidden = !held.length;
  document.body.classList.toggle("unreachable", Boolean(pulse.problem));
  showTimeLeft();
  notify(held);
});

document.addEventListener("click", ({ target }) => {
  if (target.id === "notify") Notification.requestPermission().then(offerNotifications);
});
document.addEventListener("redrawn", offerNotifications);
offerNotifications();
