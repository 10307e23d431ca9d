// Four charts of all the history that keyweir keeps. Each heads with its figure for the window,
// which is shaded, or for the moment that the pointer is at.

import { html, svg } from "./dom.js";
import { bytes, clock, endOf, latency, missShare, percent, rate } from "./figure.js";

/** @import { Figure, Overview, Traffic } from "./types.js" */

/**
 * @typedef {object} Gauge
 * @property {string} name
 * @property {string} tone
 * @property {(traffic: Traffic) => Figure} read
 * @property {(value: number) => string} show
 * @property {boolean} [marksHeavy] Links a slow or large operation to the latency of the others.
 */

/** @type {(total: Figure, traffic: Traffic) => Figure} */
const perSecond = (total, { seconds }) => (total === null || !seconds ? null : total / seconds);

/** @type {Gauge[]} */
const GAUGES = [
  { name: "Requests/s", tone: "", read: (it) => perSecond(it.requests, it), show: rate },
  { name: "Bytes out/s", tone: "blue", read: (it) => perSecond(it.bytes_out, it), show: bytes },
  {
    name: "Latency, p99",
    tone: "violet",
    read: (it) => it.latency_microseconds?.p99 ?? null,
    show: latency,
    marksHeavy: true,
  },
  { name: "Reads that miss", tone: "amber", read: missShare, show: percent },
];

/**
 * @param {Overview} overview
 * @param {number | null} pointer How far across a chart the pointer is, from 0 to 1.
 */
export function charts(overview, pointer) {
  const { traffic, heavy } = overview;
  const series = unbroken(overview);
  const [start, end] = [(series[0] ?? traffic).start, endOf(series.at(-1) ?? traffic)];
  /** @param {number} moment */
  const across = (moment) => (100 * (moment - start)) / Math.max(end - start, 1);
  const pointed = series.findLast(
    (step) => pointer !== null && across(step.start) <= pointer * 100,
  );
  /** @type {(name: string, x: number, top: number) => Element} */
  const upright = (name, x, top) => svg("line", { class: name, x1: x, x2: x, y1: top, y2: 100 });
  // A scan is slow on purpose, and holds nobody up.
  const marks = heavy.filter((it) => it.handling === "forwarded").map(({ at }) => across(at));
  const windowStart = across(traffic.start);

  return GAUGES.map((gauge) => {
    const value = gauge.read(pointed ?? traffic);
    const peak = Math.max(0, ...series.map((step) => gauge.read(step) ?? 0));
    const shapes = runs(series, gauge).flatMap((run) => {
      const points = run.map(({ at, value }) => `${across(at)},${99 - (90 * value) / (peak || 1)}`);
      const [left, right] = [run[0], run.at(-1)].map((point) => `${across(point?.at ?? 0)},100`);
      return [
        svg("polygon", { points: [left, ...points, right].join(" ") }),
        svg("polyline", { points: points.join(" ") }),
      ];
    });
    const isMarked = gauge.marksHeavy && marks.length > 0;
    return html(
      "figure",
      { class: `card chart ${gauge.tone}` },
      html(
        "figcaption",
        {},
        html("span", { class: "quiet" }, gauge.name),
        html("small", {}, pointed ? `at ${clock(pointed.start)}` : `peak ${gauge.show(peak)}`),
        html("strong", {}, value === null ? "–" : gauge.show(value)),
        isMarked && html("small", { class: "legend" }, "heavy operation"),
      ),
      svg(
        "svg",
        { viewBox: "0 0 100 100", preserveAspectRatio: "none", "aria-hidden": true },
        windowStart > 0 && svg("rect", { x: windowStart, width: 100, height: 100 }),
        shapes,
        isMarked && marks.map((x) => upright("mark", x, 88)),
        pointed && upright("pointer", across((pointed.start + endOf(pointed)) / 2), 0),
      ),
      html(
        "div",
        { class: "axis" },
        html("small", {}, clock(start)),
        html("small", {}, clock(end)),
      ),
    );
  });
}

/**
 * The steps, with an empty one for each idle stretch. The step that has just begun is left out:
 * its rates are noise.
 * @param {Overview} overview
 */
function unbroken({ series, traffic }) {
  const nothing = { requests: 0, hits: 0, misses: 0, bytes_out: 0, latency_microseconds: null };
  /** @type {(start: number, end: number) => Traffic} */
  const idle = (start, end) => ({ ...traffic, ...nothing, start, seconds: (end - start) / 1e6 });
  const busyUntil = [traffic.start, ...series.map(endOf)];
  return busyUntil
    .flatMap((start, index) => {
      const next = series[index];
      return next ? [idle(start, next.start), next] : [idle(start, endOf(traffic))];
    })
    .filter(({ seconds }) => seconds >= 1);
}

/**
 * The stretches of steps that have a value. A step without one leaves a gap, not a zero.
 * @param {Traffic[]} series
 * @param {Gauge} gauge
 */
function runs(series, gauge) {
  /** @type {{ at: number, value: number }[][]} */
  const runs = [];
  series.forEach((step, index) => {
    const value = gauge.read(step);
    if (value === null) return;
    const [before, after] = [series[index - 1], series[index + 1]];
    // A short step is a point at its middle, and a long one a level line.
    const inset = Math.min(step.seconds / 2, 2.5) * 1e6;
    if (!before || gauge.read(before) === null) runs.push([{ at: step.start, value }]);
    runs.at(-1)?.push({ at: step.start + inset, value }, { at: endOf(step) - inset, value });
    if (!after || gauge.read(after) === null) runs.at(-1)?.push({ at: endOf(step), value });
  });
  return runs;
}
