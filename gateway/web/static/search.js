// While the index is behind, each request indexes some more. This asks again and swaps the results in.
"use strict";

async function followIndexing() {
  const results = document.getElementById("search-results");
  if (!("indexing" in results.dataset)) return;
  try {
    const response = await fetch(location.href);
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    const fresh = page.getElementById("search-results");
    if (!fresh) return;
    results.replaceWith(fresh);
  } catch {
    return; // the header says that the gateway has stopped
  }
  setTimeout(followIndexing, 100);
}

followIndexing();
