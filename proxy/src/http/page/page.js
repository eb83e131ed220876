// Fetches the proxy's figures and shows them.

import { REST, StackedChart, colourTags } from "./charts.js";
import { amount, byId, element, fill, fillTable, percent, swatch, time } from "./text.js";

/**
 * @typedef {{conn_tag: string, held_seconds: number, idle_seconds: number, share: number, connections: number,
 *   holds: number, p50_ms: number, p99_ms: number, reads: number, transactions: number, wait_p99_ms: number}} Tag
 * @typedef {{conn_tag: string, statement: string, connections: number, user: ?string, host: ?string,
 *   summary: string, fix: string}} Finding
 * @typedef {{conn_tag: string, state: string, held_seconds: number, idle_seconds: number, user: ?string,
 *   client: string, thread_id: ?number, ended_seconds_ago: ?number, statement: string}} Hold
 * @typedef {{window_seconds: number, clients: number, tags: Tag[], findings: Finding[], holds: Hold[],
 *   pool: ?{size: number, lent: number, pinned: number, waiting: number},
 *   blocked: {conn_tag: string, by: string, seconds: number}[],
 *   distribution: ?{conn_tag: string, buckets: [number, number][], count: number},
 *   timeline: {seconds: number[], tags: {conn_tag: string, connections: number[]}[], busy: number[], idle: number[],
 *     capacity: number[]}}} View
 */

const REFRESH_MS = 2000;
const FIRST_FINDINGS = 3;
const MAX_BLOCKED_PAIRS = 50;

const windowChoice = /** @type {HTMLSelectElement} */ (byId("window"));
const pause = /** @type {HTMLInputElement} */ (byId("pause"));
const [heldChart, idleChart] = [new StackedChart("held"), new StackedChart("idle")];
const state = { tag: "", showsAllFindings: false, request: 0, timer: 0 };

async function refresh() {
  clearTimeout(state.timer);
  const request = ++state.request;
  try {
    const query = new URLSearchParams({ window: windowChoice.value, tag: state.tag });
    const response = await fetch(`api/view?${query}`, { signal: AbortSignal.timeout(10_000) });
    if (!response.ok) throw new Error(`status ${response.status}`);
    const view = await response.json();
    if (request !== state.request) return;
    show(view);
    byId("trouble").hidden = true;
  } catch (error) {
    if (request !== state.request) return;
    fill(byId("trouble"), `The proxy does not answer (${error}). These figures are old.`).hidden = false;
  }
  state.timer = setTimeout(refreshUnlessInUse, REFRESH_MS);
}

/** A refresh would undo a selection that somebody is about to copy. */
function refreshUnlessInUse() {
  if (pause.checked || document.hidden || getSelection()?.toString()) {
    state.timer = setTimeout(refreshUnlessInUse, REFRESH_MS / 4);
  } else {
    refresh();
  }
}

/** @param {View} view */
function show(view) {
  const { pool } = view;
  const mode = pool
    ? `Transaction mode, ${pool.lent} of ${pool.size} connections lent, ${pool.pinned} pinned, ${pool.waiting} waiting`
    : "Session mode";
  fill(byId("status"), `${mode}, ${view.clients} clients. The tables cover ${time(view.window_seconds)}.`);
  const colours = colourTags(view.timeline.tags.map((tag) => tag.conn_tag));
  showFindings(view);
  showCharts(view, colours);
  showTags(view, colours);
  showDistribution(view);
  showWaits(view);
  showHolds(view);
}

/** @param {View} view */
function showFindings({ findings }) {
  const item = (/** @type {Finding} */ { conn_tag, user, host, connections, summary, statement, fix }) => {
    const caller = element("b", "", element("bdi", "", user === null ? conn_tag : `${conn_tag} ${user}@${host}`));
    const what = element("span", "", caller, `: ${summary} `, element("code", "", statement));
    return element("li", "", element("span", "cost", amount(connections)), what, element("span", "fix", fix));
  };
  const items = findings.slice(0, state.showsAllFindings ? undefined : FIRST_FINDINGS).map(item);
  fill(byId("findings"), ...(items.length ? items : [element("li", "none", "Nothing to fix in this window.")]));
  const more = findings.length - FIRST_FINDINGS;
  fill(byId("more"), state.showsAllFindings ? "Show fewer" : `Show ${more} more`).hidden = more <= 0;
}

/** @type {(view: View, colours: Map<string, string>) => void} */
function showCharts({ timeline: { seconds, tags, busy, idle, capacity }, pool }, colours) {
  const layers = tags.map(({ conn_tag: label, connections: values }) => ({ label, values, colour: colours.get(label) ?? REST }));
  const rest = seconds.map((_, at) => Math.max(0, layers.reduce((left, { values }) => left - values[at], busy[at] + idle[at])));
  layers.push({ label: "the rest", colour: REST, values: rest });
  heldChart.draw(seconds, layers, { label: pool ? "pool size" : "clients", colour: "#737c8a", values: capacity });
  idleChart.draw(seconds, [
    { label: "busy: at the server", colour: "#3b74d1", values: busy },
    { label: "idle: the server waits", colour: "#eba27c", values: idle },
  ]);
}

/** @type {(view: View, colours: Map<string, string>) => void} */
function showTags({ tags, distribution, pool, window_seconds }, colours) {
  const focused = document.activeElement instanceof HTMLElement ? document.activeElement.dataset.tag : undefined;
  const chooser = (/** @type {Tag} */ { conn_tag }) => {
    const button = element("button", "", swatch(colours.get(conn_tag) ?? REST), element("bdi", "", conn_tag));
    button.dataset.tag = conn_tag;
    button.ariaPressed = String(conn_tag === distribution?.conn_tag);
    button.onclick = () => {
      state.tag = conn_tag;
      refresh();
    };
    if (conn_tag === focused) queueMicrotask(() => button.focus({ preventScroll: true }));
    return button;
  };
  /** @type {import("./text.js").Column<Tag>[]} */
  const columns = [
    ["conn_tag", "wraps", chooser],
    ["share", "number", (tag) => percent(tag.share, 1)],
    ["conns", "number", (tag) => amount(tag.connections)],
    ["held", "number", (tag) => time(tag.held_seconds)],
    ["idle", "number", (tag) => percent(tag.idle_seconds, tag.held_seconds)],
    ["holds", "number", (tag) => String(tag.holds)],
    ["p50", "number", (tag) => time(tag.p50_ms / 1000)],
    ["p99", "number", (tag) => time(tag.p99_ms / 1000)],
    ["reads/s", "number", (tag) => amount(tag.reads / window_seconds)],
    ["txns/s", "number", (tag) => amount(tag.transactions / window_seconds)],
  ];
  if (pool) columns.push(["wait p99", "number", (tag) => time(tag.wait_p99_ms / 1000)]);
  fillTable("tags", tags, columns, "No holds in this window. Point an application at the proxy.");
}

/** @param {View} view */
function showDistribution({ distribution }) {
  const { conn_tag = "", buckets = [], count = 0 } = distribution ?? {};
  const bins = buckets.map(([bound, upTo], at) => ({ label: `≤ ${time(bound)}`, holds: upTo - (at ? buckets[at - 1][1] : 0) }));
  bins.push({ label: "longer", holds: count - (buckets.at(-1)?.[1] ?? 0) });
  const isUsed = (/** @type {{holds: number}} */ bin) => bin.holds > 0;
  const used = count ? bins.slice(bins.findIndex(isUsed), bins.findLastIndex(isUsed) + 1) : [];
  const bar = (/** @type {{holds: number}} */ { holds }) => {
    const made = element("div", holds ? "bar" : "");
    made.style.width = percent(holds, Math.max(...used.map((bin) => bin.holds)));
    return made;
  };
  fill(byId("distribution-tag"), conn_tag);
  fillTable(
    "distribution",
    used,
    [["length", "number", (bin) => bin.label], ["holds", "number", (bin) => String(bin.holds)], ["", "", bar]],
    "No hold has ended in this window.",
  );
}

/** @param {View} view */
function showWaits({ blocked, pool }) {
  fillTable(
    "blocked",
    blocked.slice(0, MAX_BLOCKED_PAIRS),
    [["waited", "", (pair) => pair.conn_tag], ["on", "", (pair) => pair.by], ["for", "number", (pair) => time(pair.seconds)]],
    pool ? "Nobody waited for the pool." : "In session mode callers wait in their own pools, out of the proxy's sight.",
  );
}

/** @param {View} view */
function showHolds({ holds }) {
  /** @type {(when: import("./text.js").Column<Hold>, statement: string) => import("./text.js").Column<Hold>[]} */
  const columns = (when, statement) => [
    ["conn_tag", "wraps", (hold) => hold.conn_tag],
    when,
    ["held", "number", (hold) => time(hold.held_seconds)],
    ["idle", "number", (hold) => percent(hold.idle_seconds, hold.held_seconds)],
    ["user", "", (hold) => hold.user ?? ""],
    ["client", "", (hold) => hold.client],
    ["thread", "number", (hold) => String(hold.thread_id ?? "")],
    [statement, "wraps", (hold) => element("code", "", hold.statement)],
  ];
  const [open, ended] = [false, true].map((hasEnded) => holds.filter((hold) => (hold.state === "ended") === hasEnded));
  fillTable("open-holds", open, columns(["state", "", (hold) => hold.state], "last statement"), "None is open.");
  const ago = (/** @type {Hold} */ hold) => `${Math.round(hold.ended_seconds_ago ?? 0)} s ago`;
  fillTable("ended-holds", ended, columns(["ended", "number", ago], "costliest statement"), "None has ended.");
}

windowChoice.onchange = refresh;
byId("more").onclick = () => {
  state.showsAllFindings = !state.showsAllFindings;
  refresh();
};
refresh();
