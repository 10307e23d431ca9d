// All that is known about one row, and what the other lists say of the same key.

import { html } from "./dom.js";
import { count, operation, traits } from "./figure.js";
import { kindPill } from "./findings.js";
import { meter, period } from "./parts.js";
import { BIG_KEYS, HEAVY, HOT_KEYS } from "./rankings.js";

/** @import { Ranking, Row } from "./rankings.js" */
/** @import { Figure, Overview, Remainder } from "./types.js" */

/** @typedef {{ ranking: Ranking, row: Row, isGone: boolean }} Detail */

/**
 * @param {Overview} overview
 * @param {Detail} detail
 */
export function detail(overview, { ranking, row, isGone }) {
  /** @param {{ subject?: string, db?: Figure }} other */
  const isAlike = ({ subject, db }) =>
    subject !== undefined && subject === row.subject && (db ?? row.db) === (row.db ?? db);
  /** @param {Ranking} other */
  const related = (other) => (other === ranking ? [] : other.rows(overview).filter(isAlike));

  const findings = overview.findings
    .filter(isAlike)
    .map((finding) => html("p", {}, kindPill(finding), " ", finding.evidence));
  const clients = (row.clients ?? []).map((it) => ({ ...it, label: traits(it).join(" · ") }));
  const commands = (row.commands ?? []).map((it) => ({ ...it, label: operation(it) }));
  const heavy = related(HEAVY).map(({ name, cells, clients = [] }) => {
    const [client] = clients.flatMap(traits);
    return `${cells.Times?.text} × ${name} from ${client}, up to ${cells.Latency?.text}`;
  });
  const group = row.group !== row.name && row.group;
  const { declaredKeys = [] } = row;
  const lists = { "Heavy operations": heavy, "Some declared keys": declaredKeys, ...row.lists };
  return [
    html(
      "header",
      {},
      html(
        "div",
        {},
        html("small", {}, ranking.title, group && ` · in the group ${group}`),
        html("h2", { id: "detail-name" }, html("code", {}, row.name || '""')),
      ),
      html("button", { "data-action": "close" }, "Close"),
    ),
    isGone && html("p", { class: "notice amber" }, "No longer listed. These are its last figures."),
    figures(row),
    html("small", {}, ranking.period ?? period(overview.traffic)),
    row.moment !== undefined &&
      html("p", {}, html("button", { "data-action": "at", "data-value": row.moment }, "Show its peak")),
    section("Findings", findings),
    section("Clients", shares(clients, row.other_clients)),
    section("Commands", shares(commands, row.other_commands)),
    section("As a hot key", related(HOT_KEYS).map(figures)),
    section("As a big key", related(BIG_KEYS).map(figures)),
    ...Object.entries(lists).map(([title, lines]) =>
      section(
        title,
        lines.map((line) => html("code", {}, line)),
      ),
    ),
  ];
}

/**
 * @param {string} title
 * @param {Element[]} content
 */
function section(title, content) {
  return (
    content.length > 0 && html("section", { "data-id": title }, html("h3", {}, title), content)
  );
}

/** @param {Row} row */
function figures({ cells }) {
  const known = Object.entries(cells).filter(([, cell]) => !cell.isDull && !cell.clients);
  return html(
    "dl",
    {},
    known.map(([title, { text }]) => html("div", {}, html("dt", {}, title), html("dd", {}, text))),
  );
}

/**
 * The parts of a row's requests. With a remainder, each named part is a lower bound.
 * @param {{ label: string, requests: Figure }[]} named
 * @param {Remainder | null} [remainder]
 */
function shares(named, remainder) {
  const rest = remainder?.count
    ? `about ${count(remainder.count)} ${named.length > 0 ? "others" : "clients, none standing out"}`
    : "not attributed";
  const items = remainder ? [...named, { label: rest, requests: remainder.requests }] : named;
  const total = items.reduce((sum, { requests }) => sum + (requests ?? 0), 0);
  return items.map(({ label, requests }, index) =>
    html(
      "div",
      { class: "share" },
      html("bdi", {}, label),
      requests !== null && [
        html("span", {}, (remainder && index < named.length ? "≥ " : "") + count(requests)),
        meter(requests / total),
      ],
    ),
  );
}
