// @ts-check
// Shows the servers, and where each tag's reads went.

import { byId, fillTable, percent, time } from "./text.js";

/**
 * @typedef {{address: string, role: string, state: string, lag_seconds: ?number,
 *   pool: ?{size: number, lent: number, waiting: number}}} Server
 * @typedef {{conn_tag: string, route: string, count: number}} RoutedReads
 * @typedef {{conn_tag: string, total: number, moved: number, reasons: string[]}} TagReads
 * @typedef {{servers: Server[], reads: RoutedReads[]}} Cluster
 */

const MAX_TAGS = 50;

/**
 * @param {RoutedReads[]} reads
 * @returns {TagReads[]} The tag with most reads first.
 */
function byTag(reads) {
  /** @type {Map<string, TagReads>} */
  const tags = new Map();
  for (const { conn_tag, route, count } of reads) {
    const tag = tags.get(conn_tag) ?? { conn_tag, total: 0, moved: 0, reasons: [] };
    tag.total += count;
    if (route === "replica") tag.moved += count;
    else tag.reasons.push(`${route} ${count}`);
    tags.set(conn_tag, tag);
  }
  return [...tags.values()].sort((a, b) => b.total - a.total);
}

/** @param {Cluster} cluster */
export function showCluster({ servers, reads }) {
  byId("cluster").hidden = servers.length < 2;
  /** @type {import("./text.js").Column<Server>[]} */
  const serverColumns = [
    ["server", "", (server) => server.address],
    ["role", "", (server) => server.role],
    ["state", "", (server) => server.state],
    ["lag", "number", (server) => (server.lag_seconds === null ? "" : time(server.lag_seconds))],
    ["lent", "number", ({ pool }) => (pool ? `${pool.lent} of ${pool.size}` : "")],
    ["waiting", "number", ({ pool }) => String(pool?.waiting ?? "")],
  ];
  fillTable("servers", servers, serverColumns, "");
  /** @type {import("./text.js").Column<TagReads>[]} */
  const readColumns = [
    ["conn_tag", "wraps", (tag) => tag.conn_tag],
    ["reads", "number", (tag) => String(tag.total)],
    ["on replicas", "number", (tag) => percent(tag.moved, tag.total)],
    ["why the others stayed", "wraps", (tag) => tag.reasons.join(", ")],
  ];
  fillTable("routes", byTag(reads).slice(0, MAX_TAGS), readColumns, "No read was routed in this window.");
}
