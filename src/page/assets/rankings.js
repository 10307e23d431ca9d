// The tabs: the columns of each list of the overview.

import * as show from "./figure.js";

/** @import { ClientShare, CommandShare, Figure, Key, Overview, Who } from "./types.js" */

/**
 * @typedef {object} Cell
 * @property {string} text
 * @property {Figure} [value] What a column of figures is sorted by. Text has none.
 * @property {boolean} [hasBar]
 * @property {boolean} [isDull] A column of only such cells is left out.
 * @property {Who[]} [clients]
 *
 * @typedef {object} Row
 * @property {string} id The same from one refresh to the next.
 * @property {string} name
 * @property {Record<string, Cell>} cells By column title.
 * @property {string} [subject] The key or group, by which findings and other rows relate to it.
 * @property {number} [db]
 * @property {string | null} [group]
 * @property {ClientShare[]} [clients]
 * @property {CommandShare[]} [commands]
 * @property {Record<string, string[]>} [lists] Further lines for the detail, by heading.
 *
 * @typedef {object} Ranking
 * @property {string} id
 * @property {string} title
 * @property {string} noun The heading of the names.
 * @property {string} about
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

/** @type {(clients: Who[]) => Cell} */
const who = (clients) => ({ ...text(clients.flatMap(show.traits).join(" ") || null), clients });

/**
 * The rows of two rankings of keys, each key once.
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
  return rows.filter((row, index) => rows.findIndex(({ id }) => id === row.id) === index);
}

/** @type {Ranking} */
export const HOT_KEYS = {
  id: "hot-keys",
  title: "Hot keys",
  noun: "Key",
  about: "Keys that are asked for most, or that move the most bytes.",
  sort: "Requests/s",
  rows: (overview) =>
    keyRows([...overview.hot_keys, ...overview.hot_keys_by_bytes], (key) => ({
      "Requests/s": bar(key.requests_per_second, show.rate),
      "Bytes/s": bar(key.bytes_per_second, show.bytes),
      Client: who(key.clients),
      Requests: figure(key.requests, show.count),
      "Error bound": unlessZero(key.error_bound, (bound) => `+${show.count(bound)}`),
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
      Client: who(key.clients),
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
      id: JSON.stringify([call.db, call.command, call.key, call.client, call.handling]),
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
    rows: ({ groups }) =>
      groups.map((group) => ({
        id: group.group,
        name: group.group,
        subject: group.group,
        clients: group.clients,
        commands: group.commands,
        cells: {
          Requests: bar(group.requests, show.count),
          "Reads that miss": figure(show.missShare(group), show.percent),
          Misses: bar(group.misses, show.count),
          Client: who(group.clients),
          "Bytes out": figure(group.bytes_out, show.bytes),
          "Bytes in": figure(group.bytes_in, show.bytes),
        },
      })),
  },
  {
    id: "clients",
    title: "Clients",
    noun: "Client",
    about: "Connections with the same name, address, user and library count as one client.",
    sort: "Requests/s",
    rows: ({ clients }) =>
      clients.map((client) => ({
        id: JSON.stringify([client.name, client.address, client.user, client.library]),
        name: show.traits(client).join(" · "),
        commands: client.commands,
        cells: {
          "Requests/s": bar(client.requests_per_second, show.rate),
          "Bytes out": bar(client.bytes_out, show.bytes),
          "Bytes in": figure(client.bytes_in, show.bytes),
          Requests: figure(client.requests, show.count),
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
          "Requests/s": bar(command.requests_per_second, show.rate),
          p50: figure(command.latency_microseconds?.p50, show.latency),
          p99: bar(command.latency_microseconds?.p99, show.latency),
          Slowest: figure(command.latency_microseconds?.max, show.latency),
          "Largest reply": figure(command.reply_bytes?.max, show.bytes),
          "Bytes out": figure(command.bytes_out, show.bytes),
          Requests: figure(command.requests, show.count),
          Errors: figure(command.errors, show.count),
        },
      })),
  },
  {
    id: "rules",
    title: "Rules",
    noun: "Rule",
    about: "The policy's rules in their order. Without any, keyweir only observes.",
    rows: ({ rules }) =>
      rules.map((rule) => ({
        id: rule.name,
        name: rule.name,
        cells: {
          Action: text(rule.action + (rule.dry_run ? " (dry run)" : "")),
          Matches: bar(rule.matches, show.count),
          Undecided: unlessZero(rule.undecided, show.count),
          Fallbacks: unlessZero(
            Object.values(rule.fallbacks).reduce((sum, times) => sum + times, 0),
            show.count,
          ),
          "Last client": who(rule.examples.slice(0, 1).map(({ client }) => client)),
          "Last match": figure(rule.examples[0]?.at, show.clock),
        },
        lists: {
          "Latest matches": rule.examples.map((it) => {
            const call = show.operation(it) + (it.measured ? ` (${it.measured})` : "");
            return `${show.clock(it.at)} ${call} from ${show.traits(it.client)[0]}`;
          }),
          "Why a scan stepped aside": Object.entries(rule.fallbacks).map(
            ([reason, times]) => `${show.count(times)} × ${show.words(reason)}`,
          ),
        },
      })),
  },
];
