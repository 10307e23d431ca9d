// Small pieces that several parts of the page share.

import { html, svg } from "./dom.js";
import { traits } from "./figure.js";

/** @import { Who } from "./types.js" */

/**
 * @param {string} title
 * @param {string} hint
 */
export function empty(title, hint) {
  return html("p", { class: "empty" }, html("strong", {}, title), hint);
}

/**
 * The busiest client, and how many more are known.
 * @param {Who[]} clients
 */
export function clientNames(clients) {
  const [first, ...others] = clients;
  return html(
    "span",
    { class: "clients", title: clients.map((client) => traits(client).join(" · ")).join("\n") },
    first && html("bdi", {}, traits(first)[0]),
    others.length > 0 && html("small", {}, `+${others.length}`),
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
