// Makes an element like a freshly drawn one, touching only what differs. Whatever stays in the document keeps its
// focus, caret, typed value, tick, selection and scroll position.

// Only elements of one kind can become each other.
function kind(element) {
  const choice = element.matches("[type=checkbox], [type=radio], option") ? element.value : "";
  return `${element.nodeName} ${element.id} ${choice}`;
}

function identity(element) {
  const id = element.id || element.querySelector("[id]")?.id;
  return id && `${kind(element)} ${id}`;
}

// For each fresh child, the old child that is to become it.
function pair(old, fresh) {
  const twins = new Map();
  const unpaired = new Set(old.children);
  const rowsCameOrWent = old.childElementCount !== fresh.childElementCount;
  const keys = rowsCameOrWent ? [identity, (element) => element.outerHTML, kind] : [identity, kind];
  for (const key of keys) {
    const candidates = Map.groupBy(unpaired, key);
    candidates.delete(undefined);
    for (const child of fresh.children) {
      const twin = !twins.has(child) && candidates.get(key(child))?.shift();
      if (!twin) continue;
      twins.set(child, twin);
      unpaired.delete(twin);
    }
  }
  return { twins, unpaired };
}

function morphAttributes(old, fresh) {
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
}

const isText = (node) => node?.nodeType === Node.TEXT_NODE;

export function morphChildren(old, fresh) {
  const { twins, unpaired } = pair(old, fresh);
  for (const child of unpaired) child.remove();
  let cursor = old.firstChild;
  const dropCursor = () => {
    const dropped = cursor;
    cursor = cursor.nextSibling;
    dropped.remove();
  };
  for (const child of [...fresh.childNodes]) {
    const twin = twins.get(child);
    if (twin) {
      while (cursor.nodeType !== Node.ELEMENT_NODE) dropCursor();
      if (twin === cursor) cursor = cursor.nextSibling;
      else old.insertBefore(twin, cursor);
      morph(twin, child);
    } else if (isText(child) && isText(cursor)) {
      if (cursor.data !== child.data) cursor.data = child.data;
      cursor = cursor.nextSibling;
    } else {
      old.insertBefore(child, cursor);
    }
  }
  while (cursor) dropCursor();
}

function morph(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  const isLoadedApart = old.hasAttribute("data-load") && old.dataset.load === fresh.dataset.load;
  morphAttributes(old, fresh);
  if (!isLoadedApart) morphChildren(old, fresh);
}
