"use strict";

{
  const form = document.getElementById("operations");
  const filter = form.querySelector("[data-filter]");
  const rows = [...form.querySelector("tbody").rows].map((row) => [row, row.textContent.toLowerCase()]);
  const count = () => {
    form.querySelector("[data-count]").textContent = form.querySelectorAll("[name=point]:checked").length;
  };

  filter.addEventListener("input", () => {
    const words = filter.value.toLowerCase().split(/\s+/);
    for (const [row, text] of rows) row.hidden = !words.every((word) => text.includes(word));
  });
  filter.addEventListener("keydown", (event) => event.key === "Enter" && event.preventDefault());
  form.addEventListener("change", count);
  form.addEventListener("click", ({ target }) => {
    if (!target.dataset.tick) return;
    const ticks = target.dataset.tick === "all";
    // Archiving is chosen one at a time.
    for (const box of form.querySelectorAll("tr:not([hidden]) [name=point]")) {
      if (!(ticks && "archives" in box.dataset)) box.checked = ticks;
    }
    count();
  });
  count();
}
