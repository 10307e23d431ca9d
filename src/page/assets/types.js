// The JSON of api/v1/overview, as far as the page reads it. Times are microseconds since the epoch,
// and a figure that is not known is null.

/** @typedef {number | null} Figure */
/**
 * @typedef {Record<"name" | "user" | "library" | "address" | "process" | "host", string | null> & {
 *   pid: Figure, others: boolean,
 * }} Who
 */
/** @typedef {{ requests: number, count: Figure }} Remainder */
/** @typedef {Record<"time_microseconds" | "refused" | "cached" | "reached_redis", Figure>} Load */
/** @typedef {{ clients: ClientShare[], other_clients: Remainder | null }} Clients */
/** @typedef {{ commands: CommandShare[], other_commands: Remainder | null }} Commands */
/** @typedef {Who & { requests: Figure }} ClientShare */
/** @typedef {{ command: string, requests: number }} CommandShare */
/** @typedef {Record<"p50" | "p90" | "p99" | "p999" | "max", number>} Percentiles */
/** @typedef {{ requests: number, errors: Figure, bytes_in: number, bytes_out: Figure }} Counts */
/** @typedef {{ db: number, key: string, node: string | null, slot: Figure }} Key */

/**
 * @typedef {Counts & {
 *   start: number, seconds: number, reached_redis: Figure, hits: Figure, misses: Figure,
 *   latency_microseconds: Percentiles | null,
 * }} Traffic
 *
 * @typedef {{
 *   kind: string, severity: string, subject: string, db: Figure, evidence: string, advice: string,
 *   rule: string | null, since: Figure, clients: ClientShare[],
 *   handled_by: string | null, handling: string | null,
 * }} Finding
 *
 * @typedef {{
 *   kind: string, severity: string, subject: string, since: number, peak: number,
 *   last_seen: number,
 * }} Mark
 *
 * @typedef {Finding & Mark & { until: Figure }} Incident
 *
 * @typedef {{ at: number, kind: string, text: string }} ProxyEvent
 *
 * @typedef {{
 *   start: number, end: number, incidents: Mark[], events: ProxyEvent[],
 *   series: (Omit<Traffic, "latency_microseconds"> & { p99_microseconds: Figure })[],
 * }} Timeline
 *
 * @typedef {Key & Load & Clients & Commands & {
 *   group: string | null, requests: number, reads: number, writes: number, misses: Figure,
 *   requests_per_second: number, bytes_per_second: number, error_bound: number, since: Figure,
 * }} HotKey
 *
 * @typedef {Key & Clients & {
 *   command: string | null, bytes: Figure, elements: Figure, type: string | null,
 *   elements_estimated: boolean, last_seen: Figure,
 * }} BigKey
 *
 * @typedef {{
 *   at: number, db: number, command: string, key: string | null, client: Who, handling: string,
 *   latency_microseconds: Figure, bytes_in: number, bytes_out: Figure, elements: Figure,
 *   count: number, script: string | null, pattern: string | null,
 * }} Heavy
 *
 * @typedef {Load & Clients & Commands & {
 *   group: string, requests: Figure, hits: Figure, misses: Figure, bytes_in: Figure,
 *   bytes_out: Figure, error_bound: Figure,
 * }} Group
 *
 * @typedef {Who & Counts & Load & Commands & {
 *   requests_per_second: number, error_bound: number,
 * }} Client
 *
 * @typedef {Load & Clients & {
 *   script: string, requests: number, requests_per_second: number, errors: Figure,
 *   longest_microseconds: Figure, keys: string[], last_seen: number,
 * }} Script
 *
 * @typedef {Counts & Load & {
 *   command: string, requests_per_second: number, latency_microseconds: Percentiles | null,
 *   reply_bytes: Percentiles | null,
 * }} Command
 *
 * @typedef {Record<"hits" | "coalesced" | "misses" | "bypassed" | "saved", number> & {
 *   hit_ratio: Figure,
 * }} CacheResults
 *
 * @typedef {{
 *   name: string, action: string, dry_run: boolean, matches: number, undecided: number,
 *   expires: Figure, expired: boolean, fallbacks: Record<string, number>,
 *   cache: CacheResults | null, held: Figure, refused: Figure, unchanged: Figure,
 *   examples: {
 *     at: number, command: string, key: string | null, script: string | null, client: Who,
 *     measured: string | null,
 *   }[],
 * }} Rule
 *
 * @typedef {{
 *   version: string, upstream: string, upstream_up: boolean, client_connections: number,
 *   policy_error: string | null, host: string | null, listen: string | null,
 *   upstream_stalled_since: Figure, has_data_dir: boolean, history_paused: boolean,
 * }} Proxy
 *
 * @typedef {{
 *   masked: boolean, traffic: Traffic, series: Traffic[], findings: Finding[],
 *   hot_keys: HotKey[], hot_keys_by_bytes: HotKey[], hot_keys_by_time: HotKey[],
 *   big_keys: BigKey[], big_keys_by_elements: BigKey[],
 *   heavy: Heavy[], groups: Group[], clients: Client[], commands: Command[], rules: Rule[],
 *   groups_by_time: Group[], scripts: Script[], proxies: Proxy[], notes: string[],
 *   at: Figure, incidents: Incident[], events: ProxyEvent[],
 * }} Overview
 */

export {};
