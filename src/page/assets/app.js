// Asks keyweir for the overview, and turns clicks and keys into changes of the state.

import { byId } from "./dom.js";
import { RANKINGS } from "./rankings.js";
import { detailDialog, filterBox, render, renderCharts } from "./render.js";
import { openRanking, readAddress, receive, state, WINDOWS, writeAddress } from "./state.js";
import { matching } from "./table.js";

const INTERVAL_MS = 2000;
const TIMEOUT_MS = 8000;
const ROWS = 50;

/** Aborted when a later request takes over, so that a slow answer never replaces a newer one. */
let polling = new AbortController();

/** Starts to ask afresh, unless the page is paused or hidden: each answer costs the proxy a little. */
async function poll() {
  polling.abort();
  polling = new AbortController();
  const { signal } = polling;
  while (!signal.aborted && !state.isPaused && !document.hidden) {
    try {
      const response = await fetch(`api/v1/overview?window=${state.window}&limit=${ROWS}`, {
        signal: AbortSignal.any([signal, AbortSignal.timeout(TIMEOUT_MS)]),
      });
      if (!response.ok) throw new Error(`HTTP status ${response.status}`);
      receive(await response.json());
    } catch (error) {
      if (signal.aborted) return;
      state.error = /** @type {Error} */ (error).message;
    }
    render();
    await new Promise((resume) => setTimeout(resume, INTERVAL_MS));
  }
}

/**
 * What `data-action` can name. Each gets the element's `data-value`.
 * @type {Record<string, (value: string) => void>}
 */
const ACTIONS = {
  tab: openRanking,
  window(window) {
    Object.assign(state, { window, isPaused: false });
    void poll();
  },
  pause() {
    state.isPaused = !state.isPaused;
    void poll();
  },
  theme() {
    const { dataset } = document.documentElement;
    const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
    dataset.theme = (dataset.theme ?? system) === "dark" ? "light" : "dark";
    localStorage.setItem("theme", dataset.theme);
  },
  sort(column) {
    state.sort = { column, isReversed: column === state.sort.column && !state.sort.isReversed };
  },
  finding(id) {
    Object.assign(state, { finding: id === state.finding ? "" : id, copied: "" });
  },
  more() {
    state.showsAllFindings = !state.showsAllFindings;
  },
  copy(id) {
    // navigator.clipboard is missing on a plain-HTTP page that is not on localhost.
    getSelection()?.selectAllChildren(byId("rule"));
    if (document.execCommand("copy")) state.copied = id;
  },
  find(subject) {
    const { overview } = state;
    const first = RANKINGS.find((it) => overview && matching(it.rows(overview), subject).length);
    openRanking(first?.id);
    state.filter = subject;
    filterBox.focus();
  },
  row(id) {
    const { ranking, overview } = state;
    const row = overview && ranking.rows(overview).find((row) => row.id === id);
    if (!row) return;
    state.detail = { ranking, row, isGone: false };
    render();
    detailDialog.showModal();
  },
  help: () => /** @type {HTMLDialogElement} */ (byId("help")).showModal(),
  close: () => document.querySelectorAll("dialog").forEach((dialog) => dialog.close()),
};

/**
 * @param {string} action
 * @param {string} value
 */
function act(action, value = "") {
  ACTIONS[action]?.(value);
  render();
  writeAddress();
}

/** @param {number} step */
function moveFocus(step) {
  /** @type {HTMLElement[]} */
  const stops = Array.from(document.querySelectorAll(".finding > button, tbody button"));
  const at = stops.findIndex((stop) => stop === document.activeElement);
  stops[at < 0 ? 0 : at + step]?.focus();
}

/** @param {number} index Wraps around at either end. */
function focusTab(index) {
  act("tab", RANKINGS.at(index % RANKINGS.length)?.id);
  /** @type {HTMLElement | null} */ (document.querySelector("[aria-selected=true]"))?.focus();
}

/** @param {string} filter */
function setFilter(filter) {
  state.filter = filter;
  render();
  writeAddress();
}

/** @type {Record<string, () => void>} */
const KEYS = {
  ...Object.fromEntries(RANKINGS.map((_, index) => [index + 1, () => focusTab(index)])),
  j: () => moveFocus(1),
  k: () => moveFocus(-1),
  p: () => act("pause"),
  t: () => act("theme"),
  w: () => act("window", WINDOWS[(WINDOWS.indexOf(state.window) + 1) % WINDOWS.length]),
  "/": () => filterBox.focus(),
  "?": () => act("help"),
  Escape: () => setFilter(""),
};

/** @type {Record<string, () => void>} */
const KEYS_ON_A_TAB = {
  ...KEYS,
  ArrowRight: () => focusTab(RANKINGS.indexOf(state.ranking) + 1),
  ArrowLeft: () => focusTab(RANKINGS.indexOf(state.ranking) - 1),
};

/** @type {Record<string, () => void>} */
const KEYS_IN_THE_FILTER = {
  Enter: () => /** @type {HTMLElement | null} */ (document.querySelector("tbody button"))?.focus(),
  Escape() {
    setFilter("");
    filterBox.blur();
  },
};

document.addEventListener("keydown", (event) => {
  const { target, key, ctrlKey, metaKey, altKey } = event;
  if (ctrlKey || metaKey || altKey || document.querySelector("dialog[open]")) return;
  const isOnTab = target instanceof Element && target.role === "tab";
  const respond = (target === filterBox ? KEYS_IN_THE_FILTER : isOnTab ? KEYS_ON_A_TAB : KEYS)[key];
  if (!respond) return;
  event.preventDefault();
  respond();
});

document.addEventListener("click", ({ target }) => {
  const control = target instanceof Element && target.closest("[data-action]");
  if (control instanceof HTMLElement) act(control.dataset.action ?? "", control.dataset.value);
});

for (const type of /** @type {const} */ (["pointermove", "pointerleave"])) {
  byId("charts").addEventListener(type, ({ target, clientX }) => {
    const chart = target instanceof Element ? target.closest(".chart") : null;
    const box = chart?.getBoundingClientRect();
    state.pointer = box ? (clientX - box.left) / box.width : null;
    renderCharts();
  });
}

function start() {
  readAddress();
  render();
  void poll();
}

filterBox.addEventListener("input", () => setFilter(filterBox.value));
detailDialog.addEventListener("close", () => {
  if (!detailDialog.open) state.detail = null;
});
document.addEventListener("visibilitychange", poll);
addEventListener("hashchange", start);
start();

const theme = localStorage.getItem("theme");
if (theme) document.documentElement.dataset.theme = theme;
