// The link to the gateway: the token, and a pulse about once a second that says what has changed.

export const BASE = "/_gateway/";
const RETRY_MS = 2000;

if (location.hash.startsWith("#key=")) {
  localStorage.setItem("key", location.hash.slice("#key=".length));
  history.replaceState(null, "", location.pathname + location.search);
}

export function asOwner(path, method = "GET") {
  return fetch(BASE + path, { method, headers: { Authorization: `Bearer ${localStorage.getItem("key")}` } });
}

async function read(path) {
  try {
    const response = await asOwner(path);
    if (response.ok) return await response.json();
    return { problem: response.status === 401 ? "Signed out: run gateway ui" : "Not available" };
  } catch {
    return { problem: "The gateway has stopped" };
  }
}

function announce(pulse) {
  document.dispatchEvent(new CustomEvent("pulse", { detail: pulse }));
}

// The server sets the pace, because a browser slows a background tab's timers to one a minute.
async function listen(tabs) {
  for (;;) {
    const pulse = await read("pulse?wait");
    announce(pulse);
    tabs.postMessage(pulse);
    if (pulse.problem) await new Promise((resume) => setTimeout(resume, RETRY_MS));
  }
}

// A browser opens six connections to a server at most, so one tab listens for all. When it closes, the next does.
export async function startPulse() {
  const tabs = new BroadcastChannel("pulse");
  tabs.onmessage = (message) => announce(message.data);
  announce(await read("pulse"));
  if (isSecureContext) navigator.locks.request("pulse", () => listen(tabs));
  else listen(tabs);
}
