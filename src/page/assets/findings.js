// The findings, worst first. One at a time is open, with its advice and its rule.

import { html } from "./dom.js";
import { traits, when, words } from "./figure.js";
import { clientNames, empty } from "./parts.js";

/** @import { Finding, Overview, Proxy, Traffic } from "./types.js" */

/** How many show until the user asks for all, so that the rankings stay within reach. */
const FIRST = 6;

/** The subject of these kinds is a server, which no ranking lists. */
const ABOUT_REDIS = ["upstream-stalled", "external-stall"];

/** @type {Record<string, string>} */
const TONES = { critical: "red", warning: "amber", notice: "blue" };

/** @param {Finding} finding */
export const findingId = ({ kind, db, subject }) => `${kind} ${db} ${subject}`;

/** @param {Finding} finding */
export function kindPill({ kind, severity }) {
  return html("span", { class: `pill kind ${TONES[severity] ?? ""}` }, words(kind));
}

/**
 * @param {Overview} overview
 * @param {{ finding: string | undefined, showsAllFindings: boolean, copied: string }} view
 */
export function findings({ at, findings, traffic, proxies: [proxy] }, view) {
  if (findings.length === 0) {
    const past = empty("No findings", "No incident was recorded at that time.");
    return html("div", { class: "card" }, at === null ? noFindings(traffic, proxy) : past);
  }
  const tally = [...Map.groupBy(findings, ({ severity }) => severity)].map(([severity, alike]) =>
    html("span", { class: `tally ${TONES[severity] ?? ""}` }, `${alike.length} ${severity}`),
  );
  const shown = findings.filter(
    (it, index) => index < FIRST || view.showsAllFindings || findingId(it) === view.finding,
  );
  const more = view.showsAllFindings ? "Show fewer" : `Show all ${findings.length}`;
  return html(
    "div",
    { class: "card" },
    html(
      "header",
      {},
      html("h2", {}, "Findings"),
      tally,
      findings.length > FIRST && html("button", { "data-action": "more" }, more),
    ),
    shown.map((finding) => {
      const id = findingId(finding);
      const isOpen = id === view.finding;
      return html(
        "article",
        { "data-id": id, class: `finding ${TONES[finding.severity] ?? ""}` },
        headline(finding, isOpen),
        isOpen && cure(finding, view.copied === finding.rule),
      );
    }),
  );
}

/**
 * @param {Traffic} traffic
 * @param {Proxy | undefined} proxy
 */
function noFindings(traffic, proxy) {
  if (proxy?.upstream_stalled_since) {
    return empty("No findings", "Only the requests that Redis has answered are counted.");
  }
  return traffic.requests
    ? empty("No findings", "Nothing in this window is above its threshold.")
    : empty("No traffic in this window", `Point a client at keyweir on ${proxy?.listen}.`);
}

/**
 * @param {Finding} finding
 * @param {boolean} isOpen
 */
function headline(finding, isOpen) {
  const { subject, severity, db, since } = finding;
  return html(
    "button",
    { "data-action": "finding", "data-value": findingId(finding), "aria-expanded": isOpen },
    html("span", {}, kindPill(finding)),
    html("code", { class: "subject" }, subject, !!db && html("small", {}, ` db ${db}`)),
    html(
      "span",
      { class: "evidence" },
      finding.handled_by !== null && [
        html("span", { class: "pill" }, `rule ${finding.handled_by}`),
        " ",
      ],
      finding.evidence,
    ),
    clientNames(finding.clients),
    html("small", { class: "age" }, severity, since !== null && `, since ${when(since)}`),
  );
}

/**
 * @param {Finding} finding
 * @param {boolean} isCopied
 */
function cure(finding, isCopied) {
  const { advice, clients, handling, kind, rule, subject } = finding;
  return html(
    "div",
    { class: "cure" },
    html(
      "div",
      {},
      handling !== null && [html("h3", {}, "What the policy does"), html("p", {}, handling)],
      html("h3", {}, "What to do"),
      html("p", {}, advice),
      clients.length > 0 && html("h3", {}, "Who"),
      clients.map((client) => html("div", {}, traits(client).join(" · "))),
      !ABOUT_REDIS.includes(kind) &&
        html(
          "button",
          { class: "link", "data-action": "find", "data-value": subject },
          "Find in the rankings",
        ),
    ),
    rule !== null &&
      html(
        "div",
        { class: "rule" },
        html("h3", {}, "A rule for the policy file"),
        html(
          "button",
          { "data-action": "copy", "data-value": rule },
          isCopied ? "Copied" : "Copy rule",
        ),
        html("pre", { id: "rule" }, rule),
      ),
  );
}
