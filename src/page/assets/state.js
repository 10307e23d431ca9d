// What the page knows and what the user chose. The address holds the choices worth sharing.

import { findingId } from "./findings.js";
import { eachOnce, HOT_KEYS, RANKINGS } from "./rankings.js";
import { matching } from "./table.js";
import { NEAREST, ZOOMS } from "./timeline.js";

/** @import { Detail } from "./detail.js" */
/** @import { Ranking } from "./rankings.js" */
/** @import { Sort } from "./table.js" */
/** @import { Overview, Timeline } from "./types.js" */

/**
 * What keyweir answered for one window and one filter.
 * @typedef {object} Answer
 * @property {string} window
 * @property {string} filter
 * @property {Overview} overview Has only the first rows of each ranking.
 * @property {Overview} matches Has the rows that match the filter, however low they rank.
 * @property {Timeline | null} timeline What the charts show. A past without a data directory has none.
 */

export const WINDOWS = ["1m", "5m", "15m"];

export const state = {
  /** The last answer, which stays on the page while it is paused or keyweir is silent. */
  answer: /** @type {Answer | null} */ (null),
  error: "",
  /** Why keyweir cannot show the moment that was asked for. */
  refusal: "",
  isPaused: false,
  /** The moment to ask for, or null for the present. */
  at: /** @type {number | null} */ (null),
  zoom: NEAREST,
  /** The window to ask for. The figures on the page belong to `answer.window`. */
  window: "1m",
  ranking: HOT_KEYS,
  sort: /** @type {Sort} */ ({ column: HOT_KEYS.sort, isReversed: false }),
  filter: "",
  /** Whether the user has turned to the rankings, so that a link should lead there. */
  isAtRankings: false,
  /** Whether the rankings must be scrolled into view as soon as their rows are known. */
  mustReveal: false,
  /** Whether to open the first ranking with a match, as soon as the matches are known. */
  mustPickRanking: false,
  /** The open finding: undefined until there has been one, and empty if the user closed it. */
  finding: /** @type {string | undefined} */ (undefined),
  showsAllFindings: false,
  /** The text of the rule that was copied last. */
  copied: "",
  detail: /** @type {Detail | null} */ (null),
  pointer: /** @type {number | null} */ (null),
};

/** Whether keyweir has searched all its rows for the present filter. */
export const isSearched = () => state.filter === "" || state.answer?.filter === state.filter;

/**
 * The loaded rows are searched too, so that typing has an effect at once.
 * @param {Ranking} ranking
 */
export function visibleRows(ranking) {
  const { answer, filter } = state;
  const rows = answer ? [answer.overview, answer.matches].flatMap(ranking.rows) : [];
  return matching(eachOnce(rows), filter);
}

/** @param {Answer} answer */
export function receive(answer) {
  Object.assign(state, { answer, error: "", refusal: "" });
  const ids = answer.overview.findings.map(findingId);
  if (state.finding !== "" && !ids.includes(state.finding ?? "")) state.finding = ids[0];
  if (state.mustPickRanking) pickRanking();
  const { detail } = state;
  if (detail) {
    const fresh = visibleRows(detail.ranking).find(({ id }) => id === detail.row.id);
    state.detail = { ...detail, row: fresh ?? detail.row, isGone: !fresh };
  }
}

/** Opens the ranking that has a row named as the filter is, or else the first with any match. */
export function pickRanking() {
  const ranking =
    RANKINGS.find((it) => visibleRows(it).some(({ name }) => name === state.filter)) ??
    RANKINGS.find((it) => visibleRows(it).length > 0);
  openRanking(ranking?.id);
  state.mustPickRanking = !isSearched();
}

/** @param {string | null | undefined} id */
export function openRanking(id) {
  state.ranking = RANKINGS.find((ranking) => ranking.id === id) ?? HOT_KEYS;
  state.sort = { column: state.ranking.sort, isReversed: false };
  state.mustPickRanking = false;
}

export function readAddress() {
  const choices = new URLSearchParams(location.hash.slice(1));
  openRanking(choices.get("tab"));
  const isReversed = choices.has("reverse");
  state.sort = { column: choices.get("sort") ?? state.ranking.sort, isReversed };
  state.window = WINDOWS.find((window) => window === choices.get("window")) ?? "1m";
  const at = Date.parse(choices.get("at") ?? "");
  state.at = Number.isNaN(at) ? null : Math.max(at, 0) * 1000;
  state.zoom = ZOOMS.find(({ id }) => id === choices.get("zoom")) ?? NEAREST;
  state.filter = choices.get("filter") ?? "";
  state.isAtRankings = state.mustReveal = choices.has("tab") || choices.has("filter");
}

/** @param {boolean} isNewEntry Whether the browser's Back button should undo this change. */
export function writeAddress(isNewEntry = false) {
  const { ranking, window, filter, sort, isAtRankings, at, zoom } = state;
  const choices = new URLSearchParams({
    ...(isAtRankings && { tab: ranking.id }),
    window,
    ...(at !== null && { at: new Date(at / 1000).toISOString().replace(".000", "") }),
    ...(zoom !== NEAREST && { zoom: zoom.id }),
    ...(filter && { filter }),
    ...(sort.column && sort.column !== ranking.sort && { sort: sort.column }),
    ...(sort.isReversed && { reverse: "1" }),
  });
  const address = `#${choices}`.replaceAll("%3A", ":");
  if (address === location.hash) return;
  if (isNewEntry) history.pushState(null, "", address);
  else history.replaceState(null, "", address);
}
