// The tabs: the columns of each list of the overview.

import * as show from "./figure.js";

/** @import { ClientShare, CommandShare, Figure, Key, Load, Overview } from "./types.js" */
/** @import { Remainder, Rule, Who } from "./types.js" */

/**
 * @typedef {object} Cell
 * @property {string} text
 * @property {Figure} [value] What a column of figures is sorted by. Text has none.
 * @property {boolean} [hasBar]
 * @property {boolean} [isDull] A column of only such cells is left out.
 * @property {Who[]} [clients]
 * @property {Remainder | null} [otherClients]
 *
 * @typedef {object} Row
 * @property {string} id The same from one refresh to the next.
 * @property {string} name
 * @property {Record<string, Cell>} cells By column title.
 * @property {string} [subject] The key or group, by which findings and other rows relate to it.
 * @property {number} [db]
 * @property {string | null} [group]
 * @property {ClientShare[]} [clients]
 * @property {Remainder | null} [other_clients]
 * @property {CommandShare[]} [commands]
 * @property {Remainder | null} [other_commands]
 * @property {string[]} [declaredKeys] Only a script has them.
 * @property {number} [moment] The time in the past that the detail offers to show.
 * @property {Record<string, string[]>} [lists] Further lines for the detail, by heading.
 *
 * @typedef {object} Ranking
 * @property {string} id
 * @property {string} title
 * @property {string} noun The heading of the names.
 * @property {string} about
 * @property {string} [period] What time the figures cover, if that is not the window.
 * @property {string} [sort] The column that the rows come sorted by.
 * @property {(overview: Overview) => Row[]} rows
 */

/** @type {(value: Figure | undefined, format: (value: number) => string) => Cell} */
const figure = (value = null, format) => ({
  text: value === null ? "–" : format(value),
  value,
  isDull: value === null,
});

/** @type {typeof figure} */
const bar = (value, format) => ({ ...figure(value, format), hasBar: true });

/** @type {typeof figure} */
const unlessZero = (value, format) => ({ ...figure(value, format), isDull: !value });

/** @type {(text: string | null) => Cell} */
const text = (text) => ({ text: text ?? "–", isDull: text === null });

/** @type {(clients: Who[], otherClients?: Remainder | null) => Cell} */
const who = (clients, otherClients) => ({
  ...text(clients.flatMap(show.traits).join(" ") || (otherClients ? "" : null)),
  clients,
  otherClients,
});

/** @type {(bound: Figure) => Cell} */
const errorBound = (bound) => unlessZero(bound, (more) => `+${show.count(more)}`);

/** @type {(load: Load) => Record<string, Cell>} */
const redisTime = (load) => ({
  "Redis time": bar(load.time_microseconds || null, (time) => `~${show.latency(time)}`),
});

/** @type {(load: Load) => Record<string, Cell>} */
const keptFromRedis = ({ cached, refused }) => ({
  Cached: unlessZero(cached, show.count),
  Refused: unlessZero(refused, show.count),
});

/**
 * A column that appears only once a rule has kept some requests from Redis.
 * @type {(load: Load, cell: Cell) => Cell}
 */
const ifReduced = ({ cached, refused }, cell) => ({ ...cell, isDull: !cached && !refused });

/** @type {(row: Load & { requests: number, requests_per_second: number }) => Record<string, Cell>} */
function rates(row) {
  const { requests, requests_per_second, reached_redis } = row;
  const reached = reached_redis && (requests_per_second * reached_redis) / requests;
  return {
    "Requests/s": bar(requests_per_second, show.rate),
    "To Redis/s": ifReduced(row, figure(reached, show.rate)),
  };
}

/**
 * How the reads of a `cache` or `coalesce` rule were answered, or would have been.
 * @param {Rule} rule
 */
function answers({ cache, dry_run }) {
  if (!cache || cache.hit_ratio === null) return [];
  if (dry_run) return [`If enforced, it would have kept about ${show.count(cache.saved)} from Redis.`];
  const counts = Object.entries({
    "answered from memory": cache.hits,
    "shared another read's reply": cache.coalesced,
    "fetched from Redis": cache.misses,
    "could not be shared, and went to Redis": cache.bypassed,
  });
  return counts.filter(([, reads]) => reads > 0).map(([how, reads]) => `${show.count(reads)} ${how}`);
}

/**
 * Marks the figures of a dry run as estimates.
 * @type {(rule: Rule, format: (value: number) => string) => (value: number) => string}
 */
const estimated = (rule, format) => (value) => (rule.dry_run ? "~" : "") + format(value);

/**
 * Joins several rankings of the same things.
 * @param {Row[]} rows
 */
export const eachOnce = (rows) => [...new Map(rows.map((row) => [row.id, row])).values()];

/**
 * The rows of several rankings of keys, each key once.
 * @template {Key & { clients: ClientShare[] }} T
 * @param {T[]} keys
 * @param {(key: T) => Record<string, Cell>} cells
 * @returns {Row[]}
 */
function keyRows(keys, cells) {
  const rows = keys.map((it) => ({
    ...it,
    id: `${it.db} ${it.key}`,
    name: it.key,
    subject: it.key,
    cells: {
      DB: unlessZero(it.db, String),
      ...cells(it),
      Node: text(it.node),
      Slot: figure(it.slot, String),
    },
  }));
  return eachOnce(rows);
}

/** @type {Ranking} */
export const HOT_KEYS = {
  id: "hot-keys",
  title: "Hot keys",
  noun: "Key",
  about: "Keys with the most requests, the most bytes, or the most of Redis's time.",
  sort: "Requests/s",
  rows: ({ hot_keys, hot_keys_by_bytes, hot_keys_by_time }) =>
    keyRows([...hot_keys, ...hot_keys_by_bytes, ...hot_keys_by_time], (key) => ({
      ...rates(key),
      "Bytes/s": bar(key.bytes_per_second, show.bytes),
      ...redisTime(key),
      Client: who(key.clients, key.other_clients),
      Requests: figure(key.requests, show.count),
      "Error bound": errorBound(key.error_bound),
      ...keptFromRedis(key),
      Writes: figure(key.writes, show.count),
      Misses: figure(key.misses, show.count),
      Since: figure(key.since, show.clock),
    })),
};

/** @type {Ranking} */
export const BIG_KEYS = {
  id: "big-keys",
  title: "Big keys",
  noun: "Key",
  about: "The largest keys that were read or written. keyweir survey finds idle ones too.",
  sort: "Size",
  rows: (overview) =>
    keyRows([...overview.big_keys, ...overview.big_keys_by_elements], (key) => ({
      Size: bar(key.bytes, show.bytes),
      Elements: bar(key.elements, (it) => (key.elements_estimated ? "~" : "") + show.count(it)),
      Client: who(key.clients, key.other_clients),
      Type: text(key.type),
      "Seen by": text(key.command && show.operation({ command: key.command })),
      "Last seen": figure(key.last_seen, show.clock),
    })),
};

/** @type {Ranking} */
export const HEAVY = {
  id: "heavy",
  title: "Heavy operations",
  noun: "Operation",
  about: "Commands that were slow, or large in bytes or elements, each at its worst.",
  sort: "Last",
  rows: ({ heavy }) =>
    heavy.map((call) => ({
      id: JSON.stringify([call.db, show.operation(call), call.client, call.handling]),
      name: show.operation(call),
      subject: call.key ?? undefined,
      db: call.db,
      clients: [{ ...call.client, requests: null }],
      cells: {
        DB: unlessZero(call.db, String),
        Latency: bar(call.latency_microseconds, show.latency),
        Reply: bar(call.bytes_out, show.bytes),
        Client: who([call.client]),
        Last: figure(call.at, show.clock),
        Times: figure(call.count, show.count),
        Elements: figure(call.elements, show.count),
        Request: figure(call.bytes_in, show.bytes),
        Handling: text(call.handling),
      },
    })),
};

/** @type {Ranking[]} */
export const RANKINGS = [
  HOT_KEYS,
  BIG_KEYS,
  HEAVY,
  {
    id: "groups",
    title: "Groups",
    noun: "Group",
    about: "Families of keys. A flood of misses shows here, since no single key is hot.",
    sort: "Requests",
    rows: ({ groups, groups_by_time }) =>
      eachOnce(
        [...groups, ...groups_by_time].map((group) => ({
          ...group,
          id: group.group,
          name: group.group,
          subject: group.group,
          cells: {
            Requests: bar(group.requests, show.count),
            "To Redis": ifReduced(group, figure(group.reached_redis, show.count)),
            "Error bound": errorBound(group.error_bound),
            ...redisTime(group),
            "Reads that miss": figure(show.missShare(group), show.percent),
            Misses: bar(group.misses, show.count),
            Client: who(group.clients, group.other_clients),
            ...keptFromRedis(group),
            "Bytes out": figure(group.bytes_out, show.bytes),
            "Bytes in": figure(group.bytes_in, show.bytes),
          },
        })),
      ),
  },
  {
    id: "clients",
    title: "Clients",
    noun: "Client",
    about: "Connections with the same name, address, process, user and library count as one client.",
    sort: "Requests/s",
    rows: ({ clients }) =>
      clients.map((client) => ({
        id: JSON.stringify([show.traits(client), client.address, client.user]),
        name: show.traits(client).join(" · "),
        commands: client.commands,
        other_commands: client.other_commands,
        cells: {
          ...rates(client),
          ...redisTime(client),
          "Bytes out": bar(client.bytes_out, show.bytes),
          "Bytes in": figure(client.bytes_in, show.bytes),
          Requests: figure(client.requests, show.count),
          "Error bound": errorBound(client.error_bound),
          ...keptFromRedis(client),
          Errors: figure(client.errors, show.count),
        },
      })),
  },
  {
    id: "commands",
    title: "Commands",
    noun: "Command",
    about: "Latency runs from a request's arrival to the end of its reply.",
    sort: "Requests/s",
    rows: ({ commands }) =>
      commands.map((command) => ({
        id: command.command,
        name: show.operation(command),
        cells: {
          ...rates(command),
          ...redisTime(command),
          p50: figure(command.latency_microseconds?.p50, show.latency),
          p99: bar(command.latency_microseconds?.p99, show.latency),
          Slowest: figure(command.latency_microseconds?.max, show.latency),
          "Largest reply": figure(command.reply_bytes?.max, show.bytes),
          "Bytes out": figure(command.bytes_out, show.bytes),
          Requests: figure(command.requests, show.count),
          ...keptFromRedis(command),
          Errors: figure(command.errors, show.count),
        },
      })),
  },
  {
    id: "rules",
    title: "Rules",
    noun: "Rule",
    about: "The policy's rules in their order. Without any, keyweir only observes.",
    period: "Counts run from when each rule was loaded, whatever the window.",
    rows: ({ rules }) =>
      rules.map((rule) => ({
        id: rule.name,
        name: rule.name,
        cells: {
          Action: text(rule.action + (rule.expired ? " (expired)" : rule.dry_run ? " (dry run)" : "")),
          Matches: bar(rule.matches, show.count),
          "Hit ratio": figure(rule.cache?.hit_ratio, estimated(rule, show.percent)),
          "Reads saved": figure(rule.cache?.saved, estimated(rule, show.count)),
          Held: figure(rule.held, show.count),
          Refused: unlessZero(rule.refused, show.count),
          Unchanged: figure(rule.unchanged, show.count),
          Undecided: unlessZero(rule.undecided, show.count),
          Fallbacks: unlessZero(
            Object.values(rule.fallbacks).reduce((sum, times) => sum + times, 0),
            show.count,
          ),
          Expires: figure(rule.expires, show.dateAndTime),
          "Last client": who(rule.examples.slice(0, 1).map(({ client }) => client)),
          "Last match": figure(rule.examples[0]?.at, show.clock),
        },
        lists: {
          Reads: answers(rule),
          "Latest matches": rule.examples.map((it) => {
            const call = show.operation(it) + (it.measured ? ` (${it.measured})` : "");
            return `${show.clock(it.at)} ${call} from ${show.traits(it.client)[0]}`;
          }),
          "Why a scan fell back to the command": Object.entries(rule.fallbacks).map(
            ([reason, times]) => `${show.count(times)} × ${show.words(reason)}`,
          ),
        },
      })),
  },
  {
    id: "scripts",
    title: "Scripts",
    noun: "Script",
    about: "Lua scripts by their SHA-1, and functions by their name.",
    sort: "Redis time",
    rows: ({ scripts }) =>
      scripts.map((script) => ({
        ...script,
        id: script.script,
        name: script.script,
        subject: script.script,
        declaredKeys: script.keys,
        cells: {
          ...redisTime(script),
          "Calls/s": bar(script.requests_per_second, show.rate),
          Longest: figure(script.longest_microseconds, (time) => `~${show.latency(time)}`),
          Client: who(script.clients, script.other_clients),
          Calls: figure(script.requests, show.count),
          ...keptFromRedis(script),
          Errors: figure(script.errors, show.count),
          "Last call": figure(script.last_seen, show.clock),
        },
      })),
  },
  {
    id: "incidents",
    title: "Incidents",
    noun: "Subject",
    about: "Findings over their whole life, each with its worst evidence.",
    period: "Live, the list covers the last 24 hours. In the past, it covers the window.",
    rows: ({ incidents }) =>
      incidents.map((it) => ({
        id: `${it.kind} ${it.db} ${it.subject} ${it.since}`,
        name: it.subject,
        clients: it.clients,
        moment: it.peak,
        cells: {
          Incident: text(show.words(it.kind)),
          Severity: text(it.severity),
          DB: unlessZero(it.db, String),
          Client: who(it.clients),
          Since: figure(it.since, show.when),
          Until: { ...figure(it.last_seen, show.when), ...(it.until === null && { text: "open" }) },
          Lasted: bar(it.last_seen - it.since, show.duration),
          Peak: figure(it.peak, show.when),
        },
        lists: { "Evidence at its peak": [it.evidence], "What to do": [it.advice] },
      })),
  },
];
