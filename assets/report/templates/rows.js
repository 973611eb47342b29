// Renders one table, filtered by the URL's fragment. All values are inserted as text, never as markup.
"use strict";
const PAGE_SIZE = 100;
const getElement = (id) => document.getElementById(id);
const [columns] = JSON.parse(getElement("data").textContent);
const sources = JSON.parse(getElement("sources").textContent);
// The list columns `tokens` and `scores` are shown as one column of coloured tokens.
const hasTokenScores = ["tokens", "scores"].every((name) => columns[name]?.some(Array.isArray));
const columnNames = Object.keys(columns).filter((name) => name !== "scores" || !hasTokenScores);
let matchingRows = [];
let renderedCount = 0;

function appendElement(parent, tag, text = "", properties = {}) {
  return parent.appendChild(Object.assign(document.createElement(tag), { textContent: text }, properties));
}

function formatValue(value) {
  if (typeof value !== "number" || Number.isInteger(value)) return String(value ?? "");
  return Math.abs(value) < 0.001 ? value.toExponential(2) : value.toFixed(3);
}

// Numbers are compared by value, because Python writes 1.0 where JavaScript writes 1.
function isMatch(value, text) {
  return typeof value === "number" ? value === Number(text) : String(value) === text;
}

function renderCell(cell, name, row) {
  const value = columns[name][row];
  if (name === "tokens" && hasTokenScores) {
    const reply = appendElement(cell, "div", "", { className: "tokens long" });
    (value ?? []).forEach((token, index) => {
      const score = columns.scores[row]?.[index];
      appendElement(reply, "span", token, { title: formatValue(score) }).style.setProperty("--score", score);
    });
    return;
  }
  const text = Array.isArray(value) ? value.map(formatValue).join(", ") : formatValue(value);
  if (typeof value === "number") Object.assign(cell, { className: "number", title: value });
  appendElement(cell, "div", text, { className: text.length > 40 ? "long" : "short" });
}

function renderSourceLinks(cell, row) {
  for (const [source, links] of sources) {
    const filters = Object.entries(links)
      .map(([name, [column]]) => [name, columns[column][row]])
      .filter(([, value]) => value !== null);
    if (filters.every(([name, value]) => links[name][1]?.some((text) => isMatch(value, text)) ?? true)) {
      appendElement(cell, "a", source, { href: `${source}.html#${new URLSearchParams(filters)}` });
    }
  }
}

function renderNextPage() {
  for (const row of matchingRows.slice(renderedCount, (renderedCount += PAGE_SIZE))) {
    const tableRow = appendElement(getElement("rows"), "tr");
    if (sources.length) renderSourceLinks(appendElement(tableRow, "td", "", { className: "sources" }), row);
    for (const name of columnNames) renderCell(appendElement(tableRow, "td"), name, row);
  }
  getElement("more").hidden = renderedCount >= matchingRows.length;
}

function renderTable() {
  const filters = new URLSearchParams(location.hash.slice(1));
  const query = getElement("search").value.toLowerCase();
  const allRows = [...(columns[columnNames[0]] ?? []).keys()];
  matchingRows = allRows;
  getElement("filters").replaceChildren();
  for (const [name, expected] of filters) {
    const column = columns[name] ?? [];
    const isExpected = (value) => (expected === "*" ? value !== null : isMatch(value, expected));
    const exactRows = matchingRows.filter((row) => name in columns && isExpected(column[row]));
    // Null matches any value that no row has. For example, a row without a seed applies to every seed.
    matchingRows = exactRows.length ? exactRows : matchingRows.filter((row) => column[row] === null);
    const otherFilters = new URLSearchParams([...filters].filter(([otherName]) => otherName !== name));
    const label = `${name}: ${expected.slice(0, 60)} ×`;
    appendElement(getElement("filters"), "a", label, { href: `#${otherFilters}`, className: "filter" });
  }
  if (query) {
    const hasQuery = (row) => columnNames.some((name) => String(columns[name][row]).toLowerCase().includes(query));
    matchingRows = matchingRows.filter(hasQuery);
  }
  getElement("count").textContent = `${matchingRows.length} of ${allRows.length} rows`;
  getElement("rows").replaceChildren();
  const header = appendElement(getElement("rows"), "tr");
  for (const name of sources.length ? ["its rows in", ...columnNames] : columnNames) appendElement(header, "th", name);
  renderedCount = 0;
  renderNextPage();
}

addEventListener("hashchange", renderTable);
getElement("search").addEventListener("input", renderTable);
getElement("more").addEventListener("click", renderNextPage);
renderTable();
