// The two charts over time.

import { amount, byId, element, fill, swatch } from "./text.js";

/** @typedef {{label: string, colour: string, values: number[]}} Layer */

const PALETTE = ["#e0662b", "#3b74d1", "#2a9d6f", "#a55cc4", "#d1a21c", "#2ca6bd", "#cf5083"];
export const REST = "#98a1ad";

/** A limit further above the peak than this would flatten the chart, so only the legend has it. */
const FARTHEST_LIMIT = 6;

const TICK_SECONDS = [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 1800, 3600, 7200, 14400, 43200];

/** @type {Map<string, string>} */
const colours = new Map();

/** @type {(tags: string[]) => Map<string, string>} A tag keeps its colour for as long as it is charted. */
export function colourTags(tags) {
  for (const tag of colours.keys()) if (!tags.includes(tag)) colours.delete(tag);
  const free = PALETTE.filter((colour) => ![...colours.values()].includes(colour));
  for (const tag of tags) if (!colours.has(tag)) colours.set(tag, free.shift() ?? REST);
  return colours;
}

/** Layers stacked on each other. The legend has their latest values, or those under the pointer. */
export class StackedChart {
  /** @param {string} name */
  constructor(name) {
    this.frame = byId(`${name}-chart`);
    this.legend = byId(`${name}-legend`);
    /** @type {uPlot | undefined} */
    this.plot = undefined;
    /** @type {Layer[]} */
    this.entries = [];
    this.layout = "";
    /** @type {(from: number, to: number) => void} Hears of a time that was dragged over. */
    this.onRange = () => {};
    new ResizeObserver(() => this.plot?.setSize(this.size())).observe(this.frame);
  }

  size() {
    return { width: this.frame.clientWidth, height: this.frame.clientHeight };
  }

  /** @type {(seconds: number[], layers: Layer[], limit?: Layer) => void} */
  draw(seconds, layers, limit) {
    let top = seconds.map(() => 0);
    const stacked = layers.map((layer) => (top = top.map((below, index) => below + layer.values[index])));
    const lines = limit && Math.max(...limit.values) <= FARTHEST_LIMIT * Math.max(...top) ? [limit] : [];
    // Each area reaches down to zero, so the highest is painted first.
    const series = [
      ...layers.map(({ colour }) => ({ stroke: colour, fill: colour, width: 0, points: { show: false } })).reverse(),
      ...lines.map(({ colour }) => ({ stroke: colour, dash: [6, 4], width: 2, points: { show: false } })),
    ];
    this.entries = limit ? [...layers, limit] : layers;
    if (!this.plot || this.layout !== JSON.stringify(series)) {
      this.layout = JSON.stringify(series);
      this.plot?.destroy();
      this.plot = new uPlot(this.options(series), [[], ...series.map(() => [])], this.frame);
    }
    this.plot.setData([seconds, ...stacked.reverse(), ...lines.map((line) => line.values)]);
    this.writeLegend();
  }

  /** @type {(series: uPlot.Series[]) => uPlot.Options} */
  options(series) {
    const shade = (/** @type {string} */ name) => () => getComputedStyle(this.frame).getPropertyValue(name);
    const axis = { stroke: shade("--faint"), grid: { stroke: shade("--line"), width: 1 }, ticks: { show: false } };
    return {
      ...this.size(),
      series: [{}, ...series],
      scales: { y: { range: (_plot, _low, high) => [0, high > 0 ? high * 1.08 : 1] } },
      axes: [
        { ...axis, size: 26, space: 90, values: "{HH}:{mm}:{ss}", incrs: TICK_SECONDS },
        { ...axis, size: 44 },
      ],
      padding: [6, 24, 0, 0],
      legend: { show: false },
      cursor: { y: false, points: { show: false }, drag: { x: true, setScale: false, dist: 5 } },
      hooks: { setCursor: [() => this.writeLegend()], setSelect: [(plot) => this.reportRange(plot)] },
    };
  }

  /** @param {uPlot} plot */
  reportRange(plot) {
    const { left, width } = plot.select;
    plot.setSelect({ left: 0, top: 0, width: 0, height: 0 }, false);
    if (width > 0) this.onRange(plot.posToVal(left, "x"), plot.posToVal(left + width, "x"));
  }

  writeLegend() {
    const entry = (/** @type {Layer} */ { label, colour, values }) => {
      const value = values.at(this.plot?.cursor.idx ?? -1) ?? 0;
      const figure = element("small", "", Number.isInteger(value) ? String(value) : amount(value));
      return element("li", "", swatch(colour), element("bdi", "", label), " ", figure);
    };
    fill(this.legend, ...this.entries.map(entry));
  }
}
