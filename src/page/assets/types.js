// The JSON of api/v1/overview, as far as the page reads it. Times are microseconds since the epoch,
// and a figure that is not known is null.

/** @typedef {number | null} Figure */
/** @typedef {Record<"name" | "user" | "library" | "address", string | null>} Who */
/** @typedef {Who & { requests: Figure }} ClientShare */
/** @typedef {{ command: string, requests: number }} CommandShare */
/** @typedef {Record<"p50" | "p90" | "p99" | "p999" | "max", number>} Percentiles */
/** @typedef {{ requests: number, errors: Figure, bytes_in: number, bytes_out: Figure }} Counts */
/** @typedef {{ db: number, key: string, node: string | null, slot: Figure }} Key */

/**
 * @typedef {Counts & {
 *   start: number, seconds: number, hits: Figure, misses: Figure,
 *   latency_microseconds: Percentiles | null,
 * }} Traffic
 *
 * @typedef {{
 *   kind: string, severity: string, subject: string, db: Figure, evidence: string, advice: string,
 *   rule: string | null, since: Figure, clients: ClientShare[],
 * }} Finding
 *
 * @typedef {Key & {
 *   group: string | null, requests: number, reads: number, writes: number, misses: Figure,
 *   requests_per_second: number, bytes_per_second: number, error_bound: number, since: Figure,
 *   clients: ClientShare[], commands: CommandShare[],
 * }} HotKey
 *
 * @typedef {Key & {
 *   command: string | null, bytes: Figure, elements: Figure, type: string | null,
 *   elements_estimated: boolean, last_seen: Figure, clients: ClientShare[],
 * }} BigKey
 *
 * @typedef {{
 *   at: number, db: number, command: string, key: string | null, client: Who, handling: string,
 *   latency_microseconds: Figure, bytes_in: number, bytes_out: Figure, elements: Figure,
 *   count: number,
 * }} Heavy
 *
 * @typedef {{
 *   group: string, requests: Figure, hits: Figure, misses: Figure, bytes_in: Figure,
 *   bytes_out: Figure, clients: ClientShare[], commands: CommandShare[],
 * }} Group
 *
 * @typedef {Who & Counts & { requests_per_second: number, commands: CommandShare[] }} Client
 *
 * @typedef {Counts & {
 *   command: string, requests_per_second: number, latency_microseconds: Percentiles | null,
 *   reply_bytes: Percentiles | null,
 * }} Command
 *
 * @typedef {{
 *   name: string, action: string, dry_run: boolean, matches: number, undecided: number,
 *   fallbacks: Record<string, number>,
 *   examples: {
 *     at: number, command: string, key: string | null, client: Who, measured: string | null,
 *   }[],
 * }} Rule
 *
 * @typedef {{
 *   version: string, upstream: string, upstream_up: boolean, client_connections: number,
 *   policy_error: string | null,
 * }} Proxy
 *
 * @typedef {{
 *   masked: boolean, traffic: Traffic, series: Traffic[], findings: Finding[],
 *   hot_keys: HotKey[], hot_keys_by_bytes: HotKey[],
 *   big_keys: BigKey[], big_keys_by_elements: BigKey[],
 *   heavy: Heavy[], groups: Group[], clients: Client[], commands: Command[], rules: Rule[],
 *   proxies: Proxy[], notes: string[],
 * }} Overview
 */

export {};
