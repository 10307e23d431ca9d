// Small pieces that several parts of the page share.

import { html, svg } from "./dom.js";
import { clock, count, endOf, traits, when } from "./figure.js";

/** @import { Remainder, Traffic, Who } from "./types.js" */

/**
 * @param {string} title
 * @param {string} hint
 */
export function empty(title, hint) {
  return html("p", { class: "empty" }, html("strong", {}, title), hint);
}

/**
 * The time that the figures cover, which is shorter than the window after a start.
 * @param {Traffic} traffic
 */
export function period(traffic) {
  return `Figures are from ${when(traffic.start)} to ${clock(endOf(traffic))}.`;
}

/**
 * The busiest client and how many more there are, or only their number if none stands out.
 * @param {Who[]} clients
 * @param {Remainder | null} [remainder]
 */
export function clientNames(clients, remainder) {
  const [first, ...others] = clients;
  const unnamed = remainder?.count ?? 0;
  if (!first && remainder) {
    return html("span", { class: "quiet" }, unnamed ? `~${count(unnamed)} clients` : "several");
  }
  const more = others.length + unnamed;
  return html(
    "span",
    { class: "clients", title: clients.map((client) => traits(client).join(" · ")).join("\n") },
    first && html("bdi", {}, traits(first)[0]),
    more > 0 && html("small", {}, `+${unnamed ? "~" : ""}${count(more)}`),
  );
}

/**
 * A bar. It is SVG because the content security policy allows no style attribute.
 * @param {number} share From 0 to 1.
 */
export function meter(share) {
  const bar = svg("rect", { width: `${100 * (share || 0)}%`, height: "100%" });
  return svg("svg", { class: "meter", "aria-hidden": true }, bar);
}
