// What the page knows and what the user chose. The address holds the choices worth sharing.

import { findingId } from "./findings.js";
import { HOT_KEYS, RANKINGS } from "./rankings.js";

/** @import { Detail } from "./detail.js" */
/** @import { Sort } from "./table.js" */
/** @import { Overview } from "./types.js" */

export const WINDOWS = ["1m", "5m", "15m"];

export const state = {
  /** The last answer, which stays on the page while keyweir is silent. */
  overview: /** @type {Overview | null} */ (null),
  error: "",
  isPaused: false,
  window: "1m",
  ranking: HOT_KEYS,
  sort: /** @type {Sort} */ ({ column: HOT_KEYS.sort, isReversed: false }),
  filter: "",
  /** The open finding: undefined until there has been one, and empty if the user closed it. */
  finding: /** @type {string | undefined} */ (undefined),
  showsAllFindings: false,
  /** The finding whose rule was copied last. */
  copied: "",
  detail: /** @type {Detail | null} */ (null),
  pointer: /** @type {number | null} */ (null),
};

/** @param {Overview} overview */
export function receive(overview) {
  Object.assign(state, { overview, error: "" });
  const ids = overview.findings.map(findingId);
  if (state.finding !== "" && !ids.includes(state.finding ?? "")) state.finding = ids[0];
  const { detail } = state;
  if (detail) {
    const fresh = detail.ranking.rows(overview).find(({ id }) => id === detail.row.id);
    state.detail = { ...detail, row: fresh ?? detail.row, isGone: !fresh };
  }
}

/** @param {string | null | undefined} id */
export function openRanking(id) {
  state.ranking = RANKINGS.find((ranking) => ranking.id === id) ?? HOT_KEYS;
  state.sort = { column: state.ranking.sort, isReversed: false };
}

export function readAddress() {
  const choices = new URLSearchParams(location.hash.slice(1));
  openRanking(choices.get("tab"));
  state.window = WINDOWS.find((window) => window === choices.get("window")) ?? "1m";
  state.filter = choices.get("filter") ?? "";
}

export function writeAddress() {
  const { ranking, window, filter } = state;
  const choices = new URLSearchParams({ tab: ranking.id, window, ...(filter && { filter }) });
  history.replaceState(null, "", `#${choices}`);
}
