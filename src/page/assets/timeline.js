// What the charts show, and the controls that move them through the history.

import { html } from "./dom.js";
import { endOf, when, words } from "./figure.js";

/** @import { Mark, Overview, ProxyEvent, Timeline, Traffic } from "./types.js" */

/** @typedef {Omit<Traffic, "latency_microseconds"> & { p99_microseconds: number | null }} Step */

/**
 * @typedef {object} Zoom
 * @property {string} id
 * @property {string} title
 * @property {number} seconds
 */

/** @type {Zoom} */
export const NEAREST = { id: "15m", title: "15 min", seconds: 900 };

/** @type {Zoom[]} */
export const ZOOMS = [
  NEAREST,
  { id: "1h", title: "1 hour", seconds: 3600 },
  { id: "6h", title: "6 hours", seconds: 6 * 3600 },
  { id: "24h", title: "24 hours", seconds: 24 * 3600 },
  { id: "all", title: "All", seconds: Infinity },
];

/** A mark is pointed at from this share of the chart's width away. */
const REACH = 0.015;

/**
 * The query of api/v1/timeline. A moment in the past is in the middle of its charts.
 * @param {Zoom} zoom
 * @param {number | null} at
 * @returns {Record<string, string>}
 */
export function timelineQuery({ seconds }, at) {
  if (seconds === Infinity) return {};
  return { window: String(seconds), ...(at !== null && { at: String(at + seconds * 5e5) }) };
}

/**
 * @param {Traffic} traffic
 * @returns {Step}
 */
export const stepOf = (traffic) => ({
  ...traffic,
  p99_microseconds: traffic.latency_microseconds?.p99 ?? null,
});

/**
 * The last 15 minutes, which the proxy has in memory in finer steps than on disk.
 * @param {Overview} overview
 * @returns {Timeline}
 */
export function recentTimeline({ traffic, series, incidents, events }) {
  const [start, end] = [Math.min(series[0]?.start ?? Infinity, traffic.start), endOf(traffic)];
  return {
    start,
    end,
    series: series.map(stepOf),
    incidents: incidents.filter((it) => it.severity !== "notice" && it.last_seen > start),
    events: events.filter(({ at }) => at >= start),
  };
}

/**
 * The moment at a place on the charts, and the marks near it. The worst incident comes first.
 * @param {Timeline} timeline
 * @param {number} pointer How far across a chart the place is, from 0 to 1.
 */
export function pointedAt({ start, end, incidents, events }, pointer) {
  const moment = Math.round(start + pointer * (end - start));
  const reach = REACH * (end - start);
  const near = incidents.filter((it) => it.since - reach <= moment && moment <= it.last_seen + reach);
  return {
    moment,
    incidents: near.toSorted((a, b) => a.severity.localeCompare(b.severity)),
    events: events.filter(({ at }) => Math.abs(at - moment) <= reach),
  };
}

/**
 * Where a click leads. On a chart of a week an incident is thinner than a pixel, so a click that
 * misses one narrowly goes to its peak.
 * @param {Timeline} timeline
 * @param {number} pointer
 */
export function clickedMoment(timeline, pointer) {
  const { moment, incidents } = pointedAt(timeline, pointer);
  const [worst] = incidents;
  return !worst || (worst.since <= moment && moment <= worst.last_seen) ? moment : worst.peak;
}

/**
 * @param {{ zoom: Zoom, at: number | null }} view
 * @param {boolean} canZoom
 * @param {string} caption
 */
export function timeControls({ zoom, at }, canZoom, caption) {
  /** @type {(action: string, value: string, text: string) => Element} */
  const button = (action, value, text) =>
    html("button", { "data-action": action, "data-value": value }, text);
  /** @param {Zoom} it */
  const choice = (it) =>
    html("button", { "data-action": "zoom", "data-value": it.id, "aria-pressed": it === zoom }, it.title);
  return [
    canZoom && html("div", { class: "segments", role: "group", "aria-label": "Zoom" }, ZOOMS.map(choice)),
    at !== null &&
      html(
        "div",
        { class: "moment" },
        button("step", "-1", "Earlier"),
        html("strong", {}, when(at)),
        button("step", "1", "Later"),
        button("at", "", "Back to live"),
      ),
    (canZoom || at !== null) && html("small", { class: "caption", title: caption }, caption),
  ];
}

/**
 * Says what the marks are.
 * @param {{ incidents: Mark[], events: ProxyEvent[] }} marks
 */
export function describeMarks({ incidents, events }) {
  const said = events.map(({ at, text }) => `${when(at)} ${text}`);
  return [...said, ...incidents.map((it) => `${words(it.kind)}: ${it.subject}`)].join(" · ");
}
