"use strict";
const search = document.getElementById("search");
const factor = document.getElementById("factor");
const rows = Array.from(document.querySelectorAll("#markers tbody tr"), (element) => ({
  element,
  factor: element.cells[0].textContent,
  names: Array.from(element.querySelectorAll(".name"), (cell) => cell.textContent.toLowerCase()),
}));

function filter() {
  const query = search.value.trim().toLowerCase();
  const having = (words) => (row) =>
    words.some((word) => row.factor === word || row.names.some((name) => name.includes(word)));
  // A query that is part of one name is not split into words.
  const whole = rows.some(having([query]));
  const matches = having(whole ? [query] : query.split(/[\s,;]+/).filter(Boolean));
  let shown = 0;
  for (const row of rows) {
    row.element.hidden = !(matches(row) && (!factor.value || row.factor === factor.value));
    if (!row.element.hidden) shown += 1;
  }
  document.getElementById("count").textContent = `${shown} of ${rows.length} rows`;
}

search.addEventListener("input", filter);
factor.addEventListener("change", filter);
filter();
