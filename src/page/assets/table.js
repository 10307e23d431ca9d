// A ranking as a table that can be filtered and sorted.

import { html } from "./dom.js";
import { clientNames, meter } from "./parts.js";

/** @import { Cell, Ranking, Row } from "./rankings.js" */

/** @typedef {{ column: string | undefined, isReversed: boolean }} Sort */

/**
 * The rows in which a name holds the text, in any letter case.
 * @param {Row[]} rows
 * @param {string} filter
 */
export function matching(rows, filter) {
  const wanted = filter.trim().toLowerCase();
  return rows.filter(({ name, group, cells, declaredKeys = [] }) => {
    const texts = Object.values(cells).flatMap((cell) => ("value" in cell ? [] : [cell.text]));
    return [name, group, ...declaredKeys, ...texts].some((text) => text?.toLowerCase().includes(wanted));
  });
}

/**
 * @param {Ranking} ranking
 * @param {Row[]} rows
 * @param {Sort} sort
 * @param {string} about What the rows are, and what time they cover.
 */
export function table(ranking, rows, sort, about) {
  const columns = Object.entries(rows[0]?.cells ?? {})
    .filter(([title]) => rows.some((row) => !row.cells[title]?.isDull))
    .map(([title, cell]) => ({
      title,
      isFigure: "value" in cell,
      peak: Math.max(...rows.map((row) => row.cells[title]?.value ?? 0)),
    }));
  const headings = [{ title: ranking.noun, isFigure: false }, ...columns].map((column) =>
    heading(column, sort),
  );
  const body = sorted(rows, sort).map((row) =>
    html(
      "tr",
      { "data-id": row.id, "data-action": "row", "data-value": row.id },
      html(
        "th",
        { scope: "row" },
        html("button", { class: "link", title: row.name }, html("code", {}, row.name || '""')),
      ),
      columns.map(({ title, peak }) => dataCell(row.cells[title], peak)),
    ),
  );
  return [
    html("p", { class: "about" }, about),
    html(
      "div",
      { class: "scroller", "data-id": ranking.id },
      html("table", {}, html("thead", {}, html("tr", {}, headings)), html("tbody", {}, body)),
    ),
  ];
}

/**
 * Figures from the largest down, with unknown ones last; text from A to Z.
 * @param {Row[]} rows
 * @param {Sort} sort
 */
function sorted(rows, { column, isReversed }) {
  if (column === undefined) return rows;
  /** @type {(row: Row) => Cell} */
  const cell = (row) => row.cells[column] ?? { text: row.name };
  return rows.toSorted((one, other) => {
    const [a, b] = [cell(one), cell(other)];
    const order = "value" in a ? (b.value ?? -1) - (a.value ?? -1) : a.text.localeCompare(b.text);
    return isReversed ? -order : order;
  });
}

/**
 * @param {{ title: string, isFigure: boolean }} column
 * @param {Sort} sort
 */
function heading({ title, isFigure }, sort) {
  const direction = isFigure === sort.isReversed ? "ascending" : "descending";
  return html(
    "th",
    {
      scope: "col",
      "data-id": title,
      class: isFigure ? "figure" : undefined,
      "aria-sort": title === sort.column ? direction : undefined,
    },
    html("button", { class: "link", "data-action": "sort", "data-value": title }, title),
  );
}

/**
 * @param {Cell | undefined} cell
 * @param {number} peak
 */
function dataCell(cell, peak) {
  if (cell?.clients) return html("td", {}, clientNames(cell.clients, cell.otherClients));
  if (cell?.value === undefined) return html("td", {}, cell?.text);
  return html(
    "td",
    { class: cell.value ? "figure" : "figure quiet" },
    cell.text,
    cell.hasBar && meter((cell.value ?? 0) / peak),
  );
}
