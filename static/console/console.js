"use strict";

htmx.config.allowEval = false;
htmx.config.historyCacheSize = 0; // Pages hold real parameters; none is kept in the browser's storage.

function problemBox(element) {
  for (let scope = element; scope; scope = scope.parentElement) {
    const box = scope.querySelector(":scope > .problem");
    if (box) return box;
  }
  return null;
}

document.addEventListener("htmx:beforeRequest", (event) => {
  if (event.detail.requestConfig.verb !== "get") problemBox(event.detail.elt)?.replaceChildren();
});

// A refusal is shown beside what asked for it, and leaves the form as it was typed.
document.addEventListener("htmx:beforeSwap", (event) => {
  const { xhr, requestConfig } = event.detail;
  if (new URL(xhr.responseURL).pathname.endsWith("/login/")) {
    event.preventDefault();
    location.reload();
  } else if (xhr.status >= 400) {
    Object.assign(event.detail, {
      shouldSwap: true,
      isError: false,
      target: problemBox(requestConfig.elt),
      swapOverride: "innerHTML",
      selectOverride: "unset",
    });
  }
});

document.addEventListener("click", (event) => {
  const button = event.target.closest("[data-confirm], [data-copy], [data-add-row], [data-remove-row]");
  if (!button) return;
  const { confirm: question, copy, addRow } = button.dataset;
  if (question) {
    if (!confirm(question)) event.preventDefault();
  } else if (copy) {
    const source = document.getElementById(copy);
    getSelection().selectAllChildren(source);
    navigator.clipboard?.writeText(source.textContent);
  } else if (addRow) {
    const total = document.querySelector(`[name="${addRow}-TOTAL_FORMS"]`);
    const rows = document.getElementById(`${addRow}-rows`);
    const blank = document.getElementById(`${addRow}-blank`).innerHTML;
    rows.insertAdjacentHTML("beforeend", blank.replaceAll("__prefix__", total.value++));
    rows.lastElementChild.querySelector("input:not([type=hidden]), select").focus();
  } else {
    const row = button.closest("tr");
    row.querySelector('[name$="-DELETE"]').value = "on";
    row.hidden = true;
  }
});
