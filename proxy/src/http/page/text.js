// Builds the page's elements. Text only ever becomes a text node, because tags are whatever applications send.

/** @typedef {string | Node} Content */

/**
 * @template Row
 * @typedef {[heading: string, style: "number" | "wraps" | "name" | "", cell: (row: Row) => Content]} Column
 */

/** @type {(text: string) => string} Spells out the characters that would reorder a line. */
const visible = (text) =>
  text.replace(/[\u2028-\u202e\u2066-\u2069]/g, (character) => `\\u{${character.charCodeAt(0).toString(16)}}`);

/** @type {(name: string, className: string, ...contents: Content[]) => HTMLElement} */
export function element(name, className, ...contents) {
  const made = document.createElement(name);
  made.className = className;
  return fill(made, ...contents);
}

/** @type {(parent: HTMLElement, ...contents: Content[]) => HTMLElement} */
export function fill(parent, ...contents) {
  parent.replaceChildren(...contents.map((content) => (typeof content === "string" ? visible(content) : content)));
  return parent;
}

/** @type {(id: string) => HTMLElement} */
export const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/** @type {<Row>(id: string, rows: Row[], columns: Column<Row>[], ifNone: string) => void} */
export function fillTable(id, rows, columns, ifNone) {
  const headings = element("tr", "", ...columns.map(([heading, style]) => element("th", style, heading)));
  const lines = rows.map((row) => element("tr", "", ...columns.map(([, style, cell]) => element("td", style, cell(row)))));
  fill(byId(id), ...(rows.length ? [headings, ...lines] : [element("tr", "", element("td", "none", ifNone))]));
}

/** @type {(colour: string) => HTMLElement} */
export function swatch(colour) {
  const made = element("span", "swatch");
  made.style.background = colour;
  return made;
}

/** @type {(seconds: number) => string} */
export function time(seconds) {
  if (seconds >= 600) return `${Math.round(seconds / 60)} min`;
  const [value, unit] = seconds >= 1 ? [seconds, "s"] : [seconds * 1000, "ms"];
  return `${Number(value.toFixed(value >= 100 ? 0 : value >= 1 ? 1 : 2))} ${unit}`;
}

/** @type {(value: number) => string} */
export const amount = (value) => value.toFixed(value >= 100 ? 0 : value >= 10 ? 1 : 2);

/** @type {(part: number, whole: number) => string} */
export const percent = (part, whole) => `${whole > 0 ? Math.round((100 * part) / whole) : 0}%`;
