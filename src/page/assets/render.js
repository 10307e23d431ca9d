// Draws the state.

import { charts } from "./charts.js";
import { detail } from "./detail.js";
import { byId, html, update } from "./dom.js";
import { clock, count, endOf } from "./figure.js";
import { findings } from "./findings.js";
import { empty, period } from "./parts.js";
import { RANKINGS } from "./rankings.js";
import { isSearched, state, visibleRows, WINDOWS } from "./state.js";
import { table } from "./table.js";
import { describeMarks, pointedAt, timeControls } from "./timeline.js";

/** @import { Overview } from "./types.js" */

export const filterBox = /** @type {HTMLInputElement} */ (byId("filter"));
export const detailDialog = /** @type {HTMLDialogElement} */ (byId("detail"));

/**
 * The findings and rows that `j` and `k` move through.
 * @returns {HTMLElement[]}
 */
export const focusStops = () => [
  .../** @type {NodeListOf<HTMLElement>} */ (
    document.querySelectorAll(".finding > button, tbody button")
  ),
];

export function render() {
  const before = focusStops();
  const at = before.findIndex((stop) => stop === document.activeElement);
  draw();
  // If the focused row has dropped out, the one in its place takes over.
  if (before[at]?.isConnected === false) {
    const after = focusStops();
    (after[at] ?? after.at(-1))?.focus({ preventScroll: true });
  }
}

function draw() {
  const { answer, error } = state;
  const overview = answer?.overview;
  const found = overview?.findings.length;
  document.title = error ? "Disconnected · keyweir" : found ? `(${found}) keyweir` : "keyweir";
  document.body.classList.toggle("stale", error !== "");
  document.body.classList.toggle("refused", state.refusal !== "");
  update(byId("status"), status());
  update(byId("controls"), controls());
  update(
    byId("notices"),
    notices().map(([tone, text]) => html("p", { class: `notice ${tone}` }, text)),
  );
  renderCharts();
  if (!answer || !overview) return;
  update(byId("findings"), findings(overview, state));
  renderRankings(overview);
  if (state.detail) update(detailDialog, detail(answer.matches, state.detail));
  if (state.mustReveal) byId("rankings").scrollIntoView();
  state.mustReveal &&= !isSearched() && !state.isPaused && !error;
}

export function renderCharts() {
  const { answer, pointer, refusal } = state;
  const timeline = answer?.timeline;
  update(byId("charts"), timeline && charts(answer.overview, timeline, pointer));
  const events = state.at === null ? [] : (answer?.overview.events ?? []);
  const marks = timeline && pointer !== null ? pointedAt(timeline, pointer) : { incidents: [], events };
  const canZoom = !refusal && answer?.overview.proxies[0]?.has_data_dir === true;
  const hint = canZoom ? "Click a chart to see that moment. Bands are incidents." : "";
  update(byId("time"), timeControls(state, canZoom, (!refusal && describeMarks(marks)) || hint));
}

function status() {
  /** @type {(tone: string, text: string) => Element} */
  const pill = (tone, text) => html("span", { class: `pill ${tone}` }, text);
  if (state.isPaused) return pill("amber", "Paused");
  if (state.error) return pill("red", "Disconnected");
  if (state.refusal || state.answer?.overview.at) return pill("blue", "Past");
  if (!state.answer) return pill("amber", "Connecting");
  const isStalled = state.answer.overview.proxies.some((it) => it.upstream_stalled_since !== null);
  return isStalled ? pill("red", "Redis stalled") : pill("", "Live");
}

function controls() {
  const proxy = state.answer?.overview.proxies[0];
  // The pressed button always names the window of the figures that are on the page.
  const shown = state.answer?.window ?? state.window;
  /** @type {(window: string) => Element} */
  const choice = (window) =>
    html(
      "button",
      {
        "data-action": "window",
        "data-value": window,
        "aria-pressed": window === shown,
        class: window === state.window && window !== shown ? "requested" : undefined,
      },
      window,
    );
  return [
    proxy &&
      html(
        "span",
        { class: "quiet", title: `keyweir ${proxy.version} on ${proxy.host ?? "this host"}` },
        `Redis at ${proxy.upstream} · ${count(proxy.client_connections)} connected`,
      ),
    html("div", { class: "segments", role: "group", "aria-label": "Window" }, WINDOWS.map(choice)),
    html("button", { "data-action": "pause" }, state.isPaused ? "Resume" : "Pause"),
    html("button", { "data-action": "theme" }, "Theme"),
  ];
}

/** @returns {[tone: string, text: string][]} */
function notices() {
  const { answer, error } = state;
  const overview = answer?.overview;
  if (error) {
    const age = overview ? ` These figures are from ${clock(endOf(overview.traffic))}.` : "";
    return [["red", `keyweir does not answer (${error}).${age} Trying again.`]];
  }
  if (state.refusal) return [["amber", `keyweir cannot show that time: ${state.refusal}.`]];
  /** @type {[string, string][]} */
  const notices = [];
  for (const proxy of overview?.proxies ?? []) {
    if (proxy.upstream_stalled_since !== null) {
      const since = clock(proxy.upstream_stalled_since);
      const effect = "Requests are waiting, and are not counted until they end.";
      notices.push(["red", `Redis at ${proxy.upstream} has not answered since ${since}. ${effect}`]);
    }
    if (!proxy.upstream_up)
      notices.push(["red", `keyweir cannot reach Redis at ${proxy.upstream}.`]);
    if (proxy.history_paused) {
      notices.push(["amber", "keyweir cannot write its history to disk. Its log says why."]);
    }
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
    const rows = visibleRows(ranking);
    const isOpen = ranking === state.ranking;
    if (isOpen) {
      const about = `${ranking.about} ${ranking.period ?? period(overview.traffic)}`;
      update(byId("table"), rows.length > 0 ? table(ranking, rows, state.sort, about) : noRows());
    }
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
  const selectedTab = () => byId("tabs").querySelector("[aria-selected=true]");
  const previous = selectedTab();
  update(byId("tabs"), tabs);
  const selected = selectedTab();
  if (selected && selected !== previous) centre(selected, byId("tabs"));
}

/**
 * Scrolls only sideways. On a phone the tabs do not all fit.
 * @param {Element} tab
 * @param {Element} list
 */
function centre(tab, list) {
  const middle = (/** @type {DOMRect} */ box) => box.left + box.width / 2;
  list.scrollLeft += middle(tab.getBoundingClientRect()) - middle(list.getBoundingClientRect());
}

function noRows() {
  const { ranking, filter, isPaused, error } = state;
  if (state.answer?.overview.at && ranking.id === "rules") {
    return empty("The counts of rules are not stored", "The charts mark each change of the policy.");
  }
  if (!filter) return empty(`No ${ranking.title.toLowerCase()}`, ranking.about);
  if (isSearched()) {
    return empty("Nothing matches the filter", "Each tab shows how many of its rows do.");
  }
  return isPaused || error
    ? empty("None of the loaded rows matches", "The others are searched once the page is live.")
    : empty("Searching…", "keyweir holds more rows than the page has loaded.");
}
