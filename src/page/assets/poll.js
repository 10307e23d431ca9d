// Asks keyweir for the overview again and again, and draws each answer.

import { render } from "./render.js";
import { receive, state, writeAddress } from "./state.js";

/** @import { Overview } from "./types.js" */

const INTERVAL_MS = 2000;
const TIMEOUT_MS = 8000;
const ROWS = "50";

/** Aborted when a later request takes over, so that a slow answer never replaces a newer one. */
let polling = new AbortController();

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
    const { window, filter, ranking } = state;
    try {
      const [overview, matches] = await Promise.all([
        fetchOverview({ window }, signal),
        filter ? fetchOverview({ window, filter }, signal) : null,
      ]);
      const wasPicking = state.mustPickRanking;
      receive({ window, filter, overview, matches: matches ?? overview });
      if (wasPicking && state.ranking !== ranking) writeAddress();
    } catch (error) {
      if (signal.aborted) return;
      state.error = /** @type {Error} */ (error).message;
    }
    render();
    await sleep(INTERVAL_MS);
  }
}

/**
 * @param {Record<string, string>} choices
 * @param {AbortSignal} signal
 * @returns {Promise<Overview>}
 */
async function fetchOverview(choices, signal) {
  const query = new URLSearchParams({ ...choices, limit: ROWS });
  const response = await fetch(`api/v1/overview?${query}`, {
    signal: AbortSignal.any([signal, AbortSignal.timeout(TIMEOUT_MS)]),
  });
  if (!response.ok) throw new Error(`HTTP status ${response.status}`);
  return response.json();
}

/** @param {number} milliseconds */
const sleep = (milliseconds) => new Promise((resume) => setTimeout(resume, milliseconds));
