// Fetches the proxy's figures, and decides when they are drawn. The chosen tag and window live in the address.

import { draw, onChartRange } from "./sections.js";
import { byId, element, fill, time } from "./text.js";

/** @typedef {import("./sections.js").View} View */

const REFRESH_MS = 2000;
const TIMEOUT_MS = 5000;

/** The query for each window that has a name. Any other is two dates, as `FROM-TO` in seconds since the epoch. */
const WINDOWS = new Map([
  ["minute", "window=minute"],
  ["10m", "since=600"],
  ["1h", "since=3600"],
  ["24h", "since=86400"],
  ["all", "window=all"],
]);
const DATES = /^(\d{1,11})-(\d{1,11})$/;

const windowChoice = /** @type {HTMLSelectElement} */ (byId("window"));
const pause = /** @type {HTMLInputElement} */ (byId("pause"));

const state = {
  tag: "",
  window: "minute",
  showsAllFindings: false,
  /** @type {View | undefined} */
  view: undefined,
  /** When `view` was fetched, by this browser's clock. */
  fetchedAt: 0,
  /** Why the last fetch failed. */
  failure: "",
  /** @type {Map<string, Promise<View>>} While paused, each window as it was at the pause. */
  paused: new Map(),
  isPointerDown: false,
  isDrawDue: false,
  isSelectionKept: false,
  request: 0,
  timer: 0,
};

/** @type {(name: string) => Promise<View>} */
async function fetchView(name) {
  const query = WINDOWS.get(name) ?? name.replace(DATES, "from=$1&to=$2");
  const response = await fetch(`api/view?${query}`, { signal: AbortSignal.timeout(TIMEOUT_MS) });
  if (!response.ok) throw new Error(`status ${response.status}`);
  return response.json();
}

async function refresh() {
  clearTimeout(state.timer);
  const request = ++state.request;
  const kept = state.paused.get(state.window);
  try {
    const view = await (kept ?? fetchView(state.window));
    if (request !== state.request) return;
    Object.assign(state, { view, failure: "", fetchedAt: pause.checked ? state.fetchedAt : Date.now() });
  } catch (error) {
    if (request !== state.request) return;
    state.failure = String(error);
  }
  show();
  if (!pause.checked) state.timer = setTimeout(() => document.hidden || refresh(), REFRESH_MS);
}

/** Replacing an element between the press and the release of a button would swallow the click. */
function show() {
  state.isDrawDue = state.isPointerDown;
  if (state.view && !state.isDrawDue) state.isSelectionKept = draw(state.view, state);
  showFreshness();
}

function showFreshness() {
  const age = `from ${new Date(state.fetchedAt).toLocaleTimeString()}, ${time(Math.max(1, Math.round((Date.now() - state.fetchedAt) / 1000)))} ago`;
  const old = state.view ? ` These figures are old: they are ${age}.` : "";
  fill(byId("trouble"), `The proxy does not answer (${state.failure}).${old}`).hidden = !state.failure;
  const held = pause.checked ? `Paused. These figures are ${age}.` : "The part with selected text is not updated. The rest is live.";
  fill(byId("held-back"), held).hidden = !(pause.checked || state.isSelectionKept);
}

function readAddress() {
  const address = new URLSearchParams(location.search);
  const name = address.get("window") ?? "";
  const dates = DATES.exec(name)?.slice(1).map((seconds) => new Date(1000 * Number(seconds)));
  const isPast = dates !== undefined && dates[0] < dates[1];
  state.tag = address.get("tag") ?? "";
  state.window = WINDOWS.has(name) || isPast ? name : "minute";
  windowChoice.querySelector(".dates")?.remove();
  if (isPast) {
    const option = element("option", "dates", dates.map((date) => date.toLocaleTimeString()).join(" to "));
    option.setAttribute("value", name);
    windowChoice.append(option);
  }
  windowChoice.value = state.window;
}

/** @type {(key: "tag" | "window", value: string) => void} */
function choose(key, value) {
  const address = new URL(location.href);
  if (value) address.searchParams.set(key, value);
  else address.searchParams.delete(key);
  history.pushState(null, "", address);
  getSelection()?.removeAllRanges();
  readAddress();
  if (key === "window") refresh();
  else show();
}

pause.checked = false;
pause.onchange = () => {
  state.paused.clear();
  for (const name of pause.checked ? WINDOWS.keys() : []) {
    const view = fetchView(name);
    // A failure is reported if that window is chosen.
    view.catch(() => {});
    state.paused.set(name, view);
  }
  if (pause.checked && state.view) state.paused.set(state.window, Promise.resolve(state.view));
  refresh();
};
windowChoice.onchange = () => choose("window", windowChoice.value);
onChartRange((from, to) => choose("window", `${Math.floor(from)}-${Math.ceil(to)}`));
byId("tags").onclick = ({ target }) => {
  const tag = target instanceof Element ? target.closest("button")?.dataset.tag : undefined;
  if (tag !== undefined) choose("tag", tag === state.tag ? "" : tag);
};
byId("all-tags").onclick = () => choose("tag", "");
byId("more").onclick = () => {
  state.showsAllFindings = !state.showsAllFindings;
  show();
};
byId("main").onpointerdown = ({ button }) => {
  state.isPointerDown = button === 0;
};
for (const event of ["pointerup", "pointercancel", "blur"]) {
  addEventListener(event, () => {
    state.isPointerDown = false;
    // The click follows this event.
    if (state.isDrawDue) setTimeout(show, 50);
  });
}
addEventListener("popstate", () => {
  readAddress();
  refresh();
});
document.onvisibilitychange = () => document.hidden || refresh();
setInterval(showFreshness, 1000);
readAddress();
refresh();
