// Turns clicks and keys into changes of the state.

import { byId } from "./dom.js";
import { poll } from "./poll.js";
import { RANKINGS } from "./rankings.js";
import { detailDialog, filterBox, focusStops, render, renderCharts } from "./render.js";
import {
  openRanking,
  pickRanking,
  readAddress,
  state,
  visibleRows,
  WINDOWS,
  writeAddress,
} from "./state.js";
import { clickedMoment, ZOOMS } from "./timeline.js";

/** keyweir is asked for a filter's matches once the typing has paused this long. */
const TYPING_PAUSE_MS = 200;

/**
 * What `data-action` can name. Each gets the element's `data-value`.
 * @type {Record<string, (value: string) => void>}
 */
const ACTIONS = {
  tab(id) {
    openRanking(id);
    state.isAtRankings = true;
  },
  window(window) {
    Object.assign(state, { window, isPaused: false });
    void poll();
  },
  at(moment) {
    // The link holds whole seconds, and must show the same as the page.
    const at = moment ? Math.floor(Number(moment) / 1e6) * 1e6 : null;
    Object.assign(state, { at, isPaused: false, isAtRankings: false, finding: undefined });
    detailDialog.close();
    scrollTo(0, 0);
    void poll();
  },
  step(direction) {
    const now = Date.now() * 1000;
    const at = (state.at ?? now) + Number(direction) * parseInt(state.window) * 60e6;
    ACTIONS.at?.(at < now ? String(at) : "");
  },
  zoom(id) {
    Object.assign(state, { zoom: ZOOMS.find((zoom) => zoom.id === id), isPaused: false });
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
    state.isAtRankings = true;
  },
  finding(id) {
    Object.assign(state, { finding: id === state.finding ? "" : id, copied: "" });
  },
  more() {
    state.showsAllFindings = !state.showsAllFindings;
  },
  copy(rule) {
    // navigator.clipboard is missing on a plain-HTTP page that is not on localhost. A selection
    // alone would lose the last newline, so the event gets the exact text.
    /** @param {ClipboardEvent} event */
    const fill = (event) => {
      event.clipboardData?.setData("text/plain", rule);
      event.preventDefault();
    };
    getSelection()?.selectAllChildren(byId("rule"));
    document.addEventListener("copy", fill);
    if (document.execCommand("copy")) state.copied = rule;
    document.removeEventListener("copy", fill);
  },
  find(subject) {
    Object.assign(state, { filter: subject, isAtRankings: true, mustReveal: true });
    pickRanking();
    void poll();
    filterBox.focus({ preventScroll: true });
  },
  row(id) {
    const { ranking } = state;
    const row = visibleRows(ranking).find((row) => row.id === id);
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
  // The address comes first, so that the browser saves the scroll position that Back returns to.
  writeAddress(["tab", "find", "at"].includes(action));
  render();
}

/** @param {number} step */
function moveFocus(step) {
  const stops = focusStops();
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
  if (filter === state.filter) return;
  Object.assign(state, { filter, isAtRankings: true, mustPickRanking: false });
  render();
  writeAddress();
  void poll(TYPING_PAUSE_MS);
}

/** @type {Record<string, () => void>} */
const KEYS = {
  ...Object.fromEntries(RANKINGS.map((_, index) => [index + 1, () => focusTab(index)])),
  j: () => moveFocus(1),
  k: () => moveFocus(-1),
  p: () => act("pause"),
  t: () => act("theme"),
  w: () => act("window", WINDOWS[(WINDOWS.indexOf(state.window) + 1) % WINDOWS.length]),
  z: () => act("zoom", ZOOMS[(ZOOMS.indexOf(state.zoom) + 1) % ZOOMS.length]?.id),
  "[": () => act("step", "-1"),
  "]": () => act("step", "1"),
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

/**
 * How far across a chart the pointer is, from 0 to 1, or null if it is over none.
 * @param {MouseEvent} event
 */
function placeOnChart({ target, clientX }) {
  const box = target instanceof Element ? target.closest(".chart")?.getBoundingClientRect() : null;
  return box ? (clientX - box.left) / box.width : null;
}

for (const type of /** @type {const} */ (["pointermove", "pointerleave"])) {
  byId("charts").addEventListener(type, (event) => {
    state.pointer = placeOnChart(event);
    renderCharts();
  });
}

byId("charts").addEventListener("click", (event) => {
  const [place, { answer }] = [placeOnChart(event), state];
  if (place === null || !answer?.timeline || !answer.overview.proxies[0]?.has_data_dir) return;
  act("at", String(clickedMoment(answer.timeline, place)));
});

function start() {
  readAddress();
  render();
  void poll();
}

filterBox.addEventListener("input", () => setFilter(filterBox.value));
detailDialog.addEventListener("close", () => {
  if (!detailDialog.open) state.detail = null;
});
document.addEventListener("visibilitychange", () => void poll());
addEventListener("hashchange", start);
start();

const theme = localStorage.getItem("theme");
if (theme) document.documentElement.dataset.theme = theme;
