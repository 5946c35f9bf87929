"use strict";
const all = (selector) => [...document.querySelectorAll(selector)];
const boxes = new Map(all(".box").map((box) => [box.dataset.id, box]));
const rows = new Map(all("tbody tr").map((row) => [row.dataset.id, row]));
const [pane, svg, search, zoom] = ["#graph", "svg", "#search", "#zoom"].map((one) => all(one)[0]);
const size = svg.viewBox.baseVal;

function select(id, reveal) {
  for (const element of all(".selected")) element.classList.remove("selected");
  for (const element of all(`[data-id="${id}"], [data-from="${id}"], [data-to="${id}"]`)) {
    element.classList.add("selected");
  }
  // SVG draws in document order, and edges share their trunks.
  for (const edge of all("#edges .selected")) edge.parentNode.append(edge);
  reveal.get(id)?.scrollIntoView({ block: "center", inline: "center" });
}

function filter() {
  const words = search.value.toLowerCase().split(/\s+/);
  const outcomes = all("nav :checked").map((input) => input.value);
  for (const [id, row] of rows) {
    const text = row.textContent.toLowerCase();
    const shown = outcomes.includes(row.dataset.outcome) && words.every((w) => text.includes(w));
    for (const element of [row, boxes.get(id)]) element.classList.toggle("filtered", !shown);
  }
}

function resize() {
  const x = (pane.scrollLeft + pane.clientWidth / 2) / pane.scrollWidth;
  const y = pane.scrollTop / pane.scrollHeight;
  svg.setAttribute("width", size.width * zoom.value);
  svg.setAttribute("height", size.height * zoom.value);
  pane.scrollTo(x * pane.scrollWidth - pane.clientWidth / 2, y * pane.scrollHeight);
}

for (const [id, box] of boxes) box.addEventListener("click", () => select(id, rows));
for (const [id, row] of rows) row.addEventListener("focus", () => select(id, boxes));
for (const input of all("#search, [type=checkbox]")) input.addEventListener("input", filter);
zoom.addEventListener("input", resize);

// Fit the width, but keep the labels readable.
zoom.value = Math.max(0.7, Math.min(1, pane.clientWidth / size.width - 0.01));
resize();
boxes.get("0")?.scrollIntoView({ block: "nearest", inline: "center" });
