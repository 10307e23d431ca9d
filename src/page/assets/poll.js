// Asks keyweir for the overview again and again, and draws each answer.

import { render } from "./render.js";
import { receive, state, writeAddress } from "./state.js";
import { NEAREST, recentTimeline, timelineQuery } from "./timeline.js";

/** @import { Overview, Timeline } from "./types.js" */

const INTERVAL_MS = 2000;
/** The past hardly changes, and each look at it reads the disk. */
const PAST_INTERVAL_MS = 15_000;
const TIMEOUT_MS = 8000;
/** Not every press ends in a click, so the page does not wait for one longer than this. */
const LONGEST_CLICK_MS = 2000;
const ROWS = "50";

/** keyweir has answered, but does not have what was asked for. */
class Refusal extends Error {}

/** Aborted when a later request takes over, so that a slow answer never replaces a newer one. */
let polling = new AbortController();

/**
 * Settles when the click that has begun is over. An answer waits for it, because the browser drops
 * a click whose target moves between the press and the release.
 * @type {Promise<unknown>}
 */
let clicking = Promise.resolve();

addEventListener("pointerdown", () => {
  const click = new Promise((resume) => addEventListener("click", resume, { once: true }));
  clicking = Promise.race([click, sleep(LONGEST_CLICK_MS)]);
});

/**
 * Starts to ask afresh, unless the page is paused or hidden: each answer costs the proxy a little.
 * @param {number} delay Milliseconds before the first request.
 */
export async function poll(delay = 0) {
  polling.abort();
  polling = new AbortController();
  const { signal } = polling;
  await sleep(delay);
  while (!signal.aborted && !state.isPaused && !document.hidden) {
    const { window, filter, ranking, at } = state;
    const query = { window, limit: ROWS, ...(at !== null && { at: String(at) }) };
    try {
      /** @type {[Overview, Overview | null]} */
      const [overview, matches] = await Promise.all([
        fetchJson("overview", query, signal),
        filter ? fetchJson("overview", { ...query, filter }, signal) : null,
      ]);
      const timeline = await timelineFor(overview, signal);
      await clicking;
      signal.throwIfAborted();
      const wasPicking = state.mustPickRanking;
      receive({ window, filter, overview, matches: matches ?? overview, timeline });
      if (wasPicking && state.ranking !== ranking) writeAddress();
    } catch (error) {
      if (signal.aborted) return;
      const { message } = /** @type {Error} */ (error);
      [state.refusal, state.error] = error instanceof Refusal ? [message, ""] : ["", message];
    }
    render();
    await sleep(at === null || state.error ? INTERVAL_MS : PAST_INTERVAL_MS);
  }
}

/**
 * @param {Overview} overview
 * @param {AbortSignal} signal
 * @returns {Promise<Timeline | null>}
 */
async function timelineFor(overview, signal) {
  const { at, proxies } = overview;
  const inMemory = at === null ? recentTimeline(overview) : null;
  if (!proxies[0]?.has_data_dir || (inMemory && state.zoom === NEAREST)) return inMemory;
  // The rest of the page does not need the disk, and goes on without it.
  return fetchJson("timeline", timelineQuery(state.zoom, at), signal).catch((error) => {
    if (error instanceof Refusal) return inMemory;
    throw error;
  });
}

/**
 * @param {string} path
 * @param {Record<string, string>} query
 * @param {AbortSignal} signal
 */
async function fetchJson(path, query, signal) {
  const response = await fetch(`api/v1/${path}?${new URLSearchParams(query)}`, {
    signal: AbortSignal.any([signal, AbortSignal.timeout(TIMEOUT_MS)]),
  });
  if (response.ok) return response.json();
  const { error } = await response.json().catch(() => ({}));
  const isAboutHistory = error && (path === "timeline" || "at" in query);
  throw isAboutHistory ? new Refusal(error) : new Error(`HTTP status ${response.status}`);
}

/** @param {number} milliseconds */
const sleep = (milliseconds) => new Promise((resume) => setTimeout(resume, milliseconds));
