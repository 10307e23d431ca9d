// Draws the state.

import { charts } from "./charts.js";
import { detail } from "./detail.js";
import { byId, html, update } from "./dom.js";
import { clock, count, endOf } from "./figure.js";
import { findings } from "./findings.js";
import { RANKINGS } from "./rankings.js";
import { state, WINDOWS } from "./state.js";
import { matching, table } from "./table.js";

/** @import { Overview } from "./types.js" */

export const filterBox = /** @type {HTMLInputElement} */ (byId("filter"));
export const detailDialog = /** @type {HTMLDialogElement} */ (byId("detail"));

export function render() {
  const { overview, error } = state;
  const found = overview?.findings.length;
  document.title = error ? "Disconnected · keyweir" : found ? `(${found}) keyweir` : "keyweir";
  document.body.classList.toggle("stale", error !== "");
  update(byId("status"), status());
  update(byId("controls"), controls());
  update(
    byId("notices"),
    notices().map(([tone, text]) => html("p", { class: `notice ${tone}` }, text)),
  );
  if (!overview) return;
  renderCharts();
  update(byId("findings"), findings(overview, state));
  renderRankings(overview);
  if (state.detail) update(detailDialog, detail(overview, state.detail));
}

export function renderCharts() {
  if (state.overview) update(byId("charts"), charts(state.overview, state.pointer));
}

function status() {
  /** @type {(tone: string, text: string) => Element} */
  const pill = (tone, text) => html("span", { class: `pill ${tone}` }, text);
  if (state.isPaused) return pill("amber", "Paused");
  if (state.error) return pill("red", "Disconnected");
  return state.overview ? pill("", "Live") : pill("amber", "Connecting");
}

function controls() {
  const proxy = state.overview?.proxies[0];
  /** @type {(window: string) => Element} */
  const choice = (window) =>
    html(
      "button",
      { "data-action": "window", "data-value": window, "aria-pressed": window === state.window },
      window,
    );
  return [
    proxy &&
      html(
        "span",
        { class: "quiet", title: `keyweir ${proxy.version}` },
        `Redis at ${proxy.upstream} · ${count(proxy.client_connections)} connected`,
      ),
    html("div", { class: "segments", role: "group", "aria-label": "Window" }, WINDOWS.map(choice)),
    html("button", { "data-action": "pause" }, state.isPaused ? "Resume" : "Pause"),
    html("button", { "data-action": "theme" }, "Theme"),
  ];
}

/** @returns {[tone: string, text: string][]} */
function notices() {
  const { overview, error } = state;
  if (error) {
    const age = overview ? ` These figures are from ${clock(endOf(overview.traffic))}.` : "";
    return [["red", `keyweir does not answer (${error}).${age} Trying again.`]];
  }
  /** @type {[string, string][]} */
  const notices = [];
  for (const proxy of overview?.proxies ?? []) {
    if (!proxy.upstream_up)
      notices.push(["red", `keyweir cannot reach Redis at ${proxy.upstream}.`]);
    if (proxy.policy_error !== null) {
      notices.push(["amber", `keyweir keeps its last good policy: ${proxy.policy_error}`]);
    }
  }
  for (const note of overview?.notes ?? []) notices.push(["blue", note]);
  if (overview?.masked) notices.push(["blue", "Key names that look secret are masked."]);
  return notices;
}

/** @param {Overview} overview */
function renderRankings(overview) {
  byId("rankings").hidden = false;
  if (filterBox.value !== state.filter) filterBox.value = state.filter;
  const tabs = RANKINGS.map((ranking) => {
    const rows = matching(ranking.rows(overview), state.filter);
    const isOpen = ranking === state.ranking;
    if (isOpen) update(byId("table"), table(ranking, rows, state.sort, state.filter));
    return html(
      "button",
      {
        role: "tab",
        "aria-selected": isOpen,
        "aria-controls": "table",
        tabindex: isOpen ? 0 : -1,
        "data-action": "tab",
        "data-value": ranking.id,
      },
      ranking.title,
      state.filter !== "" && html("small", {}, ` ${rows.length}`),
    );
  });
  update(byId("tabs"), tabs);
}
