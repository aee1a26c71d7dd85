// Ticks in a form with `data-keep-ticks` last while the user pages and filters.

const KEY = `ticks ${location.pathname}`;
const BOXES = "input[type=checkbox][name=name]";
const stored = () => new Set(JSON.parse(sessionStorage.getItem(KEY)));

function show() {
  const form = document.querySelector("form[data-keep-ticks]");
  if (!form) return;
  const ticked = stored();
  const words = ticked.size ? `${ticked.size} selected` : "";
  for (const count of form.querySelectorAll("[data-tick-count]")) count.textContent = words;
  for (const field of form.querySelectorAll("[data-ticked-elsewhere]")) field.remove();
  const elsewhere = new Set(ticked);
  for (const box of form.querySelectorAll(BOXES)) {
    box.checked = ticked.has(box.value);
    elsewhere.delete(box.value);
  }
  for (const value of elsewhere) {
    const field = Object.assign(document.createElement("input"), { type: "hidden", name: "name", value });
    field.dataset.tickedElsewhere = "";
    form.append(field);
  }
}

document.addEventListener("change", ({ target }) => {
  if (!target.matches(`form[data-keep-ticks] ${BOXES}`)) return;
  const ticked = stored();
  if (target.checked) ticked.add(target.value);
  else ticked.delete(target.value);
  sessionStorage.setItem(KEY, JSON.stringify([...ticked]));
  show();
});

// Once used or reset they go, or a tick on a page out of sight would join every later choice.
for (const type of ["submit", "reset"]) {
  document.addEventListener(type, ({ target }) => {
    if (!target.matches("[data-keep-ticks]")) return;
    sessionStorage.removeItem(KEY);
    if (type === "reset") show();
  });
}
document.addEventListener("redrawn", show);
addEventListener("pageshow", show);
show();
