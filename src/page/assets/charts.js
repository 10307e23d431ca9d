// Four charts of a timeline, with its incidents and events marked. Each heads with its figure for
// the window, which is shaded, or for the moment that the pointer is at.

import { html, svg } from "./dom.js";
import { bytes, endOf, latency, missShare, percent, rate, when } from "./figure.js";
import { stepOf } from "./timeline.js";

/** @import { Step } from "./timeline.js" */
/** @import { Figure, Overview, Timeline } from "./types.js" */

/**
 * @typedef {object} Gauge
 * @property {string} name
 * @property {string} tone
 * @property {(step: Step) => Figure} read
 * @property {(value: number) => string} show
 * @property {Part} [part]
 * @property {boolean} [marksHeavy] Links a slow or large operation to the latency of the others.
 */

/**
 * A part of a gauge's figure. It gets a line of its own wherever it is less than the whole.
 * @typedef {{ name: string, read: (step: Step) => Figure }} Part
 */

/** @typedef {{ at: number, value: number }} Point */

/** @type {(total: Figure, step: Step) => Figure} */
const perSecond = (total, { seconds }) => (total === null || !seconds ? null : total / seconds);

/** @type {Gauge[]} */
const GAUGES = [
  {
    name: "Requests/s",
    tone: "",
    read: (it) => perSecond(it.requests, it),
    show: rate,
    part: { name: "to Redis", read: (it) => perSecond(it.reached_redis, it) },
  },
  { name: "Bytes out/s", tone: "blue", read: (it) => perSecond(it.bytes_out, it), show: bytes },
  {
    name: "Latency, p99",
    tone: "violet",
    read: (it) => it.p99_microseconds,
    show: latency,
    marksHeavy: true,
  },
  { name: "Reads that miss", tone: "amber", read: missShare, show: percent },
];

/** The least width of a band, as a percentage of the chart, so that a short one stays visible. */
const LEAST_WIDTH = 0.8;

/**
 * @param {Overview} overview
 * @param {Timeline} timeline
 * @param {number | null} pointer How far across a chart the pointer is, from 0 to 1.
 */
export function charts({ traffic, heavy, at: shown }, timeline, pointer) {
  const { start, end, incidents, events } = timeline;
  const series = unbroken(timeline);
  /** @param {number} moment */
  const across = (moment) => (100 * (moment - start)) / Math.max(end - start, 1);
  const pointed = series.findLast(
    (step) => pointer !== null && across(step.start) <= pointer * 100,
  );
  /** @type {(name: string, x: number, top: number) => Element} */
  const upright = (name, x, top) => svg("line", { class: name, x1: x, x2: x, y1: top, y2: 100 });
  // A scan is slow on purpose, and holds nobody up.
  const marks = heavy.filter((it) => it.handling === "forwarded").map(({ at }) => across(at));
  /** @type {(name: string, from: number, to: number, height: number) => Element} */
  const band = (name, from, to, height) => {
    const x = Math.min(Math.max(across(from), 0), 100 - LEAST_WIDTH);
    return svg("rect", { class: name, x, width: Math.max(across(to) - x, LEAST_WIDTH), height });
  };
  // Critical incidents are drawn last, on top.
  const marked = incidents.toSorted((a, b) => b.severity.localeCompare(a.severity));
  const isAllWindow = traffic.start <= start && endOf(traffic) >= end;

  return GAUGES.map((gauge) => {
    const step = pointed ?? stepOf(traffic);
    const value = gauge.read(step);
    const peak = Math.max(0, ...series.map((step) => gauge.read(step) ?? 0));
    /** @type {(run: Point[]) => string} */
    const line = (run) =>
      run.map(({ at, value }) => `${across(at)},${99 - (86 * value) / (peak || 1)}`).join(" ");
    const shapes = runs(series, gauge).flatMap((run) => {
      const [left, right] = [run[0], run.at(-1)].map((point) => `${across(point?.at ?? 0)},100`);
      return [
        svg("polygon", { points: `${left} ${line(run)} ${right}` }),
        svg("polyline", { points: line(run) }),
      ];
    });
    // The window's total also counts the steps that are too short to draw.
    const steps = [...series, stepOf(traffic)];
    const part = steps.some((it) => gauge.part?.read(it) !== gauge.read(it)) && gauge.part;
    const partShapes = part && runs(series, part).map((run) => svg("polyline", { class: "part", points: line(run) }));
    const isMarked = gauge.marksHeavy && marks.length > 0;
    return html(
      "figure",
      { class: `card chart ${gauge.tone}` },
      html(
        "figcaption",
        {},
        html("span", { class: "quiet" }, gauge.name),
        html("small", {}, pointed ? `at ${when(pointed.start)}` : `peak ${gauge.show(peak)}`),
        html("strong", {}, value === null ? "–" : gauge.show(value)),
        isMarked && html("small", { class: "legend" }, "heavy operation"),
        part && html("small", { class: "legend part" }, `${gauge.show(part.read(step) ?? 0)} ${part.name}`),
      ),
      svg(
        "svg",
        { viewBox: "0 0 100 100", preserveAspectRatio: "none", "aria-hidden": true },
        !isAllWindow && band("window", traffic.start, endOf(traffic), 100),
        partShapes,
        shapes,
        marked.map((it) => band(`incident ${it.severity}`, it.since, it.last_seen, 7)),
        events.map(({ at }) => upright("event", across(at), 0)),
        isMarked && marks.map((x) => upright("mark", x, 88)),
        shown !== null && upright("shown", across(shown), 0),
        pointed && upright("pointer", across((pointed.start + endOf(pointed)) / 2), 0),
      ),
      html(
        "div",
        { class: "axis" },
        html("small", {}, when(start)),
        html("small", {}, when(end)),
      ),
    );
  });
}

/**
 * The steps, with an empty one for each idle stretch. The step that has just begun is left out:
 * its rates are noise.
 * @param {Timeline} timeline
 */
function unbroken({ series, start, end }) {
  const nothing = { requests: 0, reached_redis: 0, errors: 0, hits: 0, misses: 0, bytes_in: 0, bytes_out: 0 };
  /** @type {(start: number, end: number) => Step} */
  const idle = (start, end) => ({ ...nothing, p99_microseconds: null, start, seconds: (end - start) / 1e6 });
  const busyUntil = [start, ...series.map(endOf)];
  return busyUntil
    .flatMap((from, index) => {
      const next = series[index];
      if (next) return [idle(from, next.start), next];
      // The last few seconds may not be stored yet.
      return end - from > 10e6 || index === 0 ? [idle(from, end)] : [];
    })
    .filter(({ seconds }) => seconds >= 1);
}

/**
 * The stretches of steps that have a value. A step without one leaves a gap, not a zero.
 * @param {Step[]} series
 * @param {Gauge | Part} gauge
 */
function runs(series, gauge) {
  /** @type {Point[][]} */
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
