// Figures and names as the page shows them.

/** @import { Figure, Traffic, Who } from "./types.js" */

const WHOLE = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const TENTHS = new Intl.NumberFormat("en", { maximumFractionDigits: 1 });
const CLOCK = new Intl.DateTimeFormat("en", { timeStyle: "medium", hourCycle: "h23" });
const DATE = new Intl.DateTimeFormat("en", { dateStyle: "medium" });
const DAY = new Intl.DateTimeFormat("en", { month: "short", day: "numeric" });

/** @param {number} number */
export const count = (number) => WHOLE.format(number);

/**
 * Keeps a small rate, or share, apart from none at all.
 * @param {number} number
 */
export function rate(number) {
  if (number > 0 && number < 0.05) return "<0.1";
  return (number < 10 ? TENTHS : WHOLE).format(number);
}

/**
 * A share just below the whole is not rounded up to it.
 * @param {number} share
 */
export function percent(share) {
  const isAlmostAll = share >= 0.99 && share < 1;
  return `${isAlmostAll ? Math.min(share * 100, 99.9).toFixed(1) : rate(share * 100)}%`;
}

/** @param {number} number */
export function bytes(number) {
  let unit = "B";
  for (const larger of ["KiB", "MiB", "GiB", "TiB"]) {
    if (number >= 1023.5) [number, unit] = [number / 1024, larger];
  }
  return `${(number < 100 && unit !== "B" ? TENTHS : WHOLE).format(number)} ${unit}`;
}

/** @param {number} microseconds */
export function latency(microseconds) {
  if (microseconds < 999.5) return `${count(microseconds)} µs`;
  return microseconds < 999_500
    ? `${rate(microseconds / 1e3)} ms`
    : `${rate(microseconds / 1e6)} s`;
}

/**
 * The time of day in the browser's zone.
 * @param {number} moment
 */
export const clock = (moment) => CLOCK.format(moment / 1000);

/** @param {number} moment */
export const dateAndTime = (moment) => `${DATE.format(moment / 1000)} ${clock(moment)}`;

/**
 * The time of day, with the day unless that is today.
 * @param {number} moment
 */
export function when(moment) {
  const isToday = DATE.format(moment / 1000) === DATE.format(Date.now());
  return isToday ? clock(moment) : `${DAY.format(moment / 1000)} ${clock(moment)}`;
}

/**
 * The largest unit and the next, such as `2h 5m`.
 * @param {number} microseconds
 */
export function duration(microseconds) {
  const seconds = Math.ceil(microseconds / 1e6);
  const [minutes, hours] = [Math.floor(seconds / 60), Math.floor(seconds / 3600)];
  if (hours > 0) return `${hours}h ${minutes % 60}m`;
  return minutes > 0 ? `${minutes}m ${seconds % 60}s` : `${seconds}s`;
}

/** @param {Pick<Traffic, "start" | "seconds">} traffic */
export const endOf = (traffic) => traffic.start + traffic.seconds * 1e6;

/** @param {{ hits: Figure, misses: Figure }} reads */
export function missShare({ hits, misses }) {
  return hits === null || misses === null || hits + misses === 0 ? null : misses / (hits + misses);
}

/**
 * `miss_flood` as `miss flood`.
 * @param {string} identifier
 */
export const words = (identifier) => identifier.replace(/[_-]/g, " ");

/**
 * `config|set` as `CONFIG SET`, followed by its script, key or pattern.
 * @param {{ command: string } & Partial<Record<"key" | "script" | "pattern", string | null>>} call
 */
export function operation({ command, script, key, pattern }) {
  const name = command.toUpperCase().replace("|", " ");
  return [name, script, key, pattern].filter((part) => typeof part === "string").join(" ");
}

/**
 * What tells a client from the others, the most telling first.
 * @param {Who} who
 */
export function traits({ name, process, pid, host, address, user, library, others }) {
  if (others) return ["other clients"];
  return [
    name ?? process,
    host ?? address ?? "unix socket",
    name && process,
    pid === null ? null : `pid ${pid}`,
    user && user !== "default" ? `user ${user}` : null,
    library,
  ].filter((trait) => trait !== null);
}
