// @ts-check
// Draws each part of the page from one set of figures.

import { REST, StackedChart, colourTags } from "./charts.js";
import { showCluster } from "./cluster.js";
import { amount, byId, element, fill, fillTable, percent, swatch, time } from "./text.js";

/**
 * @typedef {{conn_tag: string, held_seconds: number, idle_seconds: number, lock_wait_seconds: number, share: number,
 *   connections: number, holds: number, open_holds: number, p50_ms: number, p99_ms: number, reads: number,
 *   transactions: number, wait_p99_ms: number, waiting: number}} Tag
 * @typedef {{trace_id: ?string, source: ?string}} Context
 * @typedef {Context & {conn_tag: string, statement: string, connections: number, user: ?string, host: ?string,
 *   chain: ?string, summary: string, fix: string}} Finding
 * @typedef {Context & {conn_tag: string, state: string, held_seconds: number, idle_seconds: number, user: ?string,
 *   client: string, thread_id: ?number, ended_seconds_ago: ?number, statement: string}} Hold
 * @typedef {{conn_tag: string, by: string, seconds: number}} Wait
 * @typedef {{window_seconds: number, until_seconds: number, now_seconds: number, clients: number, tags: Tag[],
 *   findings: Finding[], holds: Hold[], blocked: Wait[], lock_waits: Wait[], are_locks_visible: boolean,
 *   warnings: {message: string, detail: string}[],
 *   lock_chains: {sentence: string, statement: string, thread_id: ?number}[],
 *   statements: {conn_tag: string, statement: string, runs: number, connections: number, mean_ms: number}[],
 *   pool: ?{size: number, lent: number, pinned: number, waiting: number},
 *   cluster: import("./cluster.js").Cluster,
 *   bucket_seconds: number[], distributions: Record<string, number[]>,
 *   timeline: {seconds: number[], tags: {conn_tag: string, connections: number[]}[], busy: number[], idle: number[],
 *     capacity: number[]}}} View
 * @typedef {{tag: string, showsAllFindings: boolean}} Choices `tag` is empty until one is chosen.
 * @typedef {(view: View, choices: Choices, colours: Map<string, string>) => void} Part
 */

const FIRST_FINDINGS = 3;
const MAX_CHAINS = 3;
const MAX_WAITS = 50;
const MAX_STATEMENTS = 10;

const [heldChart, idleChart] = [new StackedChart("held"), new StackedChart("idle")];

/** @type {(listener: (from: number, to: number) => void) => void} */
export function onChartRange(listener) {
  heldChart.onRange = idleChart.onRange = listener;
}

/** @type {(view: View, choices: Choices) => boolean} Returns whether a part was left alone to keep its selected text. */
export function draw(view, choices) {
  const colours = colourTags(view.timeline.tags.map((tag) => tag.conn_tag));
  const selection = getSelection();
  const hasSelection = (/** @type {string} */ id) => Boolean(selection?.toString() && selection.containsNode(byId(id), true));
  /** @type {[string, Part][]} */
  const parts = [
    ["status", showStatus],
    ["warnings", showWarnings],
    ["findings", showFindings],
    ["held-legend", showCharts],
    ["tags", showTags],
    ["distribution", showDistribution],
    ["blocked", showWaits],
    ["cluster", ({ cluster }) => showCluster(cluster)],
    ["statements", showStatements],
    ["holds", showHolds],
  ];
  const free = parts.filter(([id]) => !hasSelection(id));
  for (const [, show] of free) show(view, choices, colours);
  return free.length < parts.length;
}

/** @type {Part} */
function showStatus({ pool, clients, window_seconds, until_seconds, now_seconds }) {
  const mode = pool
    ? `Transaction mode, ${pool.lent} of ${pool.size} connections lent, ${pool.pinned} pinned, ${pool.waiting} waiting`
    : "Session mode";
  const end = now_seconds - until_seconds > 1 ? `, up to ${new Date(1000 * until_seconds).toLocaleString()}` : "";
  const covered = `${mode}, ${clients} clients. The tables cover ${time(window_seconds)}${end}.`;
  fill(byId("status"), window_seconds > 0 ? covered : "The proxy has no figures for that time.");
}

/** @type {Part} */
function showWarnings({ warnings, lock_chains }) {
  const chains = lock_chains.slice(0, MAX_CHAINS).map(({ sentence, statement, thread_id }) => {
    const thread = thread_id === null ? "" : ` Its thread is ${thread_id}.`;
    const taken = statement ? [" The lock was taken by ", element("code", "", statement)] : [];
    return element("li", "", element("b", "", `${sentence}.`), thread, ...taken);
  });
  if (lock_chains.length > MAX_CHAINS) chains.push(element("li", "", `And ${lock_chains.length - MAX_CHAINS} more locks are waited for.`));
  const others = warnings.map(({ message, detail }) => element("li", "", element("b", "", message), " ", detail));
  fill(byId("warnings"), ...chains, ...others).hidden = chains.length + others.length === 0;
}

/** @type {(context: Context) => HTMLElement[]} */
function contextLine({ source, trace_id }) {
  const parts = [source && `at ${source}`, trace_id && `trace ${trace_id}`].filter(Boolean);
  return parts.length ? [element("span", "context", parts.join(", "))] : [];
}

/** @type {Part} */
function showFindings({ findings, warnings, lock_chains }, { showsAllFindings }) {
  const item = (/** @type {Finding} */ finding) => {
    const { conn_tag, user, host, connections, summary, statement, chain, fix } = finding;
    const isOriginNews = user !== null && host !== null && !conn_tag.startsWith(`${user}@`);
    const caller = element("b", "", element("bdi", "", isOriginNews ? `${conn_tag} ${user}@${host}` : conn_tag));
    const lines = [caller, `: ${summary} `, element("code", "", statement), ...contextLine(finding)];
    if (chain) lines.push(element("span", "chain", `${chain}.`));
    const cost = element("span", "cost", connections < 0.005 ? "<0.01" : amount(connections));
    return element("li", "", cost, element("span", "", ...lines, element("span", "fix", fix)));
  };
  const items = findings.slice(0, showsAllFindings ? undefined : FIRST_FINDINGS).map(item);
  const none = warnings.length + lock_chains.length ? "No finding explains the warning above." : "Nothing to fix in this window.";
  fill(byId("findings"), ...(items.length ? items : [element("li", "none", none)]));
  const more = findings.length - FIRST_FINDINGS;
  fill(byId("more"), showsAllFindings ? "Show fewer" : `Show ${more} more`).hidden = more <= 0;
}

/** @type {Part} */
function showCharts({ timeline: { seconds, tags, busy, idle, capacity }, pool }, _choices, colours) {
  const layers = tags.map(({ conn_tag: label, connections: values }) => ({ label, values, colour: colours.get(label) ?? REST }));
  const rest = seconds.map((_, at) => Math.max(0, layers.reduce((left, { values }) => left - values[at], busy[at] + idle[at])));
  layers.push({ label: "the rest", colour: REST, values: rest });
  heldChart.draw(seconds, layers, { label: pool ? "pool size" : "clients", colour: "#737c8a", values: capacity });
  idleChart.draw(seconds, [
    { label: "busy: at the server", colour: "#3b74d1", values: busy },
    { label: "idle: the server waits", colour: "#eba27c", values: idle },
  ]);
}

/** @type {Part} */
function showTags({ tags, pool, window_seconds, are_locks_visible }, choices, colours) {
  const focused = document.activeElement instanceof HTMLElement ? document.activeElement.dataset.tag : undefined;
  const chooser = (/** @type {Tag} */ { conn_tag }) => {
    const button = element("button", "", swatch(colours.get(conn_tag) ?? REST), element("bdi", "", conn_tag));
    button.dataset.tag = conn_tag;
    button.ariaPressed = String(conn_tag === choices.tag);
    if (conn_tag === focused) queueMicrotask(() => button.focus({ preventScroll: true }));
    return button;
  };
  /** @typedef {import("./text.js").Column<Tag>[]} Columns */
  /** @type {Columns} */
  const locked = [["lock wait", "number", (tag) => percent(tag.lock_wait_seconds, tag.held_seconds)]];
  /** @type {Columns} */
  const waits = [
    ["waiting", "number", (tag) => String(tag.waiting)],
    ["wait p99", "number", (tag) => time(tag.wait_p99_ms / 1000)],
  ];
  /** @type {Columns} */
  const columns = [
    ["conn_tag", "wraps", chooser],
    ["share", "number", (tag) => percent(tag.share, 1)],
    ["conns", "number", (tag) => amount(tag.connections)],
    ["held", "number", (tag) => time(tag.held_seconds)],
    ["idle", "number", (tag) => percent(tag.idle_seconds, tag.held_seconds)],
    ...(are_locks_visible ? locked : []),
    ["holds", "number", (tag) => String(tag.holds)],
    ["open", "number", (tag) => String(tag.open_holds)],
    ["p50", "number", (tag) => time(tag.p50_ms / 1000)],
    ["p99", "number", (tag) => time(tag.p99_ms / 1000)],
    ...(pool ? waits : []),
    ["reads/s", "number", (tag) => amount(tag.reads / window_seconds)],
    ["txns/s", "number", (tag) => amount(tag.transactions / window_seconds)],
  ];
  fillTable("tags", tags, columns, "No holds in this window. Point an application at the proxy.");
  fill(byId("all-tags"), "Show all tags below").hidden = !choices.tag;
}

/** @type {Part} */
function showDistribution({ tags, bucket_seconds, distributions }, choices) {
  const tag = choices.tag || (tags[0]?.conn_tag ?? "");
  const counts = Object.hasOwn(distributions, tag) ? distributions[tag] : [];
  const bins = counts.map((upTo, at) => ({
    label: at < bucket_seconds.length ? `≤ ${time(bucket_seconds[at])}` : "longer",
    holds: upTo - (at ? counts[at - 1] : 0),
  }));
  const isUsed = (/** @type {{holds: number}} */ bin) => bin.holds > 0;
  const used = bins.slice(bins.findIndex(isUsed), bins.findLastIndex(isUsed) + 1);
  const bar = (/** @type {{holds: number}} */ { holds }) => {
    const made = element("div", holds ? "bar" : "");
    made.style.width = percent(holds, Math.max(...used.map((bin) => bin.holds)));
    return made;
  };
  fill(byId("distribution-tag"), tag);
  fillTable(
    "distribution",
    used,
    [["length", "number", (bin) => bin.label], ["holds", "number", (bin) => String(bin.holds)], ["", "", bar]],
    "No hold in this window.",
  );
}

/** @type {Part} */
function showWaits({ blocked, lock_waits, pool, are_locks_visible }, { tag }) {
  const all = [...lock_waits.map((wait) => ({ ...wait, what: "a lock" })), ...blocked.map((wait) => ({ ...wait, what: "the pool" }))];
  const waits = all.filter((wait) => !tag || wait.conn_tag === tag || wait.by === tag).sort((a, b) => b.seconds - a.seconds);
  fill(byId("blocked-tag"), tag || "all tags");
  fillTable(
    "blocked",
    waits.slice(0, MAX_WAITS),
    [
      ["waited", "name", (wait) => wait.conn_tag],
      ["on", "name", (wait) => wait.by],
      ["for", "", (wait) => wait.what],
      ["time", "number", (wait) => time(wait.seconds)],
    ],
    "No wait was seen.",
  );
  const notes = [
    waits.length > MAX_WAITS && `And ${waits.length - MAX_WAITS} more, each shorter than these.`,
    !pool && "In session mode callers wait for connections in their own pools, out of the proxy's sight.",
    !are_locks_visible && "Locks cannot be seen without a working [monitor] account.",
  ];
  fill(byId("blocked-note"), notes.filter(Boolean).join(" "));
}

/** @type {Part} */
function showStatements({ statements }, { tag }) {
  fill(byId("statements-tag"), tag ? `the costliest of ${tag}` : "the costliest of all tags");
  fillTable(
    "statements",
    statements.filter((row) => !tag || row.conn_tag === tag).slice(0, MAX_STATEMENTS),
    [
      ["conn_tag", "wraps", (row) => row.conn_tag],
      ["conns", "number", (row) => amount(row.connections)],
      ["runs", "number", (row) => String(row.runs)],
      ["mean", "number", (row) => time(row.mean_ms / 1000)],
      ["statement", "wraps", (row) => element("code", "", row.statement)],
    ],
    "No statement ran in this window.",
  );
}

/** @type {Part} */
function showHolds({ holds }, { tag }) {
  /** @type {(when: import("./text.js").Column<Hold>, statement: string) => import("./text.js").Column<Hold>[]} */
  const columns = (when, statement) => [
    ["conn_tag", "wraps", (hold) => hold.conn_tag],
    when,
    ["held", "number", (hold) => time(hold.held_seconds)],
    ["idle", "number", (hold) => percent(hold.idle_seconds, hold.held_seconds)],
    ["user", "", (hold) => hold.user ?? ""],
    ["client", "", (hold) => hold.client],
    ["thread", "number", (hold) => String(hold.thread_id ?? "")],
    [statement, "wraps", (hold) => element("span", "", element("code", "", hold.statement), ...contextLine(hold))],
  ];
  const chosen = holds.filter((hold) => !tag || hold.conn_tag === tag);
  const [open, ended] = [false, true].map((hasEnded) => chosen.filter((hold) => (hold.state === "ended") === hasEnded));
  fill(byId("holds-tag"), tag ? `of ${tag}, the longest first` : "the longest first");
  fillTable("open-holds", open, columns(["state", "", (hold) => hold.state], "last statement"), "None is open.");
  const ago = (/** @type {Hold} */ hold) => `${time(Math.max(1, Math.round(hold.ended_seconds_ago ?? 0)))} ago`;
  fillTable("ended-holds", ended, columns(["ended", "number", ago], "costliest statement"), "None has ended.");
}
