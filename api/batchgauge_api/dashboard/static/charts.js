// Draws the charts that the server describes in `data-chart` (see charts.py) in the page's colours.

import { jobPage } from "./service.js";

const CONFIG = { displayModeBar: false, responsive: true, showTips: false };
// Beyond this many points, a line's markers only hide it.
const MOST_MARKERS = 150;

// Plotly reads a subset of HTML, links included, in every string that it shows.
const inert = (text) => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
const lines = (text) => text && inert(text).replaceAll("\n", "<br>");

const colours = new Map();

/** A custom property as rgb(). Only a real property resolves `light-dark()`. */
function colour(name, opacity = 1) {
  if (!colours.has(name)) {
    const probe = document.head.appendChild(document.createElement("meta"));
    probe.style.color = `var(--${name})`;
    colours.set(name, getComputedStyle(probe).color.match(/[\d.]+/g).slice(0, 3).join());
    probe.remove();
  }
  return `rgba(${colours.get(name)},${opacity})`;
}

function whiskers(series, centres) {
  return {
    array: series.high.map((high, index) => high - centres[index]),
    arrayminus: series.low.map((low, index) => centres[index] - low),
    symmetric: false,
    color: colour(series.colour),
    thickness: 1.5,
    width: 4,
  };
}

function band(series) {
  return {
    x: [...series.x, ...series.x.toReversed()],
    y: [...series.high, ...series.low.toReversed()],
    mode: "none",
    fill: "toself",
    fillcolor: colour(series.colour, 0.13),
    hoverinfo: "skip",
  };
}

const MARKS = {
  line: (series, trace) => [
    ...(series.low ? [band(series)] : []),
    {
      ...trace,
      mode: series.x.length > MOST_MARKERS ? "lines" : "lines+markers",
      line: { color: colour(series.colour), width: series.x.length > MOST_MARKERS ? 1.25 : 2 },
      marker: { size: 7, symbol: series.hollow?.map((hollow) => (hollow ? "circle-open" : "circle")) ?? "circle" },
    },
  ],
  rings: (series, trace) => [{ ...trace, mode: "markers", marker: { color: colour(series.colour), size: 7, symbol: "circle-open" } }],
  range: (series, trace) => [{ ...trace, type: "bar", marker: { color: colour(series.colour, 0.45) }, error_y: whiskers(series, series.y) }],
  interval: (series, trace) => [{ ...trace, mode: "markers", marker: { color: colour(series.colour), size: 10 }, error_x: whiskers(series, series.x) }],
};

function traces(series) {
  const trace = { x: series.x, y: series.y, hovertext: series.hover.map(lines), hoverinfo: "text", customdata: series.jobs };
  return MARKS[series.mark](series, trace);
}

function axis({ title, scale, ticks, span, from_zero }) {
  return {
    title: { text: inert(title), standoff: 10, font: { size: 12 } },
    type: scale,
    range: span,
    rangemode: from_zero ? "tozero" : "normal",
    ...(ticks && { tickvals: ticks.map(([value]) => value), ticktext: ticks.map(([, text]) => lines(text)) }),
    ...(scale === "log" && !ticks && { dtick: "D2", minorloglabels: "complete" }),
    exponentformat: "none",
    separatethousands: true,
    gridcolor: colour("line"),
    zerolinecolor: colour("edge"),
    zeroline: scale === "linear" && !ticks,
    ticklabelstandoff: 4,
    automargin: true,
    // Only time is worth zooming into; elsewhere a drag should scroll the page.
    fixedrange: scale !== "date",
  };
}

function threshold({ x, label }) {
  const ink = colour("bad");
  return {
    shapes: [{ type: "line", x0: x, x1: x, yref: "paper", y0: 0, y1: 1, line: { color: ink, width: 1.5, dash: "dot" } }],
    annotations: [{ x, yref: "paper", y: 1, yanchor: "bottom", text: inert(label), showarrow: false, font: { color: ink } }],
  };
}

function layout(chart) {
  const family = getComputedStyle(document.body).fontFamily;
  return {
    xaxis: axis(chart.x),
    yaxis: axis(chart.y),
    ...(chart.threshold && threshold(chart.threshold)),
    font: { family, size: 11.5, color: colour("soft") },
    hoverlabel: { align: "left", bgcolor: colour("surface"), bordercolor: colour("edge"), font: { family, size: 12, color: colour("ink") } },
    margin: { t: chart.threshold ? 24 : 6, r: 12, b: 44, l: 56 },
    paper_bgcolor: "rgba(0,0,0,0)",
    plot_bgcolor: "rgba(0,0,0,0)",
    hovermode: "closest",
    dragmode: chart.x.scale === "date" ? "zoom" : false,
    showlegend: false,
    bargap: 0.55,
    bargroupgap: 0.15,
  };
}

function followLinks(plot) {
  const surface = () => plot.querySelector(".nsewdrag");
  plot.on("plotly_hover", ({ points }) => surface().classList.toggle("linked", Boolean(points[0].customdata)));
  plot.on("plotly_unhover", () => surface().classList.remove("linked"));
  plot.on("plotly_click", ({ points }) => points[0].customdata && location.assign(jobPage(points[0].customdata)));
}

async function draw(plot) {
  const chart = JSON.parse(plot.dataset.chart);
  const hidden = new Set([...plot.parentElement.querySelectorAll('.legend [aria-pressed="false"]')].map((key) => key.value));
  const shown = chart.series.filter((series) => !hidden.has(series.name));
  const first = !plot.classList.contains("js-plotly-plot");
  if (chart.height_px) plot.style.height = `${chart.height_px}px`;
  await Plotly.react(plot, shown.flatMap(traces), layout(chart), CONFIG);
  if (first) followLinks(plot);
  plot.dataset.drawn = "";
}

let plotly;

/** Plotly is large, so only a page with a chart loads it. */
function loadPlotly() {
  plotly ??= new Promise((onload, onerror) => {
    const src = new URL("plotly.min.js", import.meta.url).href;
    document.head.append(Object.assign(document.createElement("script"), { src, onload, onerror }));
  });
  return plotly;
}

export async function drawCharts(selector = "[data-chart]:not([data-drawn])") {
  if (!document.querySelector(selector)) return;
  await loadPlotly();
  await Promise.all([...document.querySelectorAll(selector)].map(draw));
}

addEventListener("themechange", () => {
  colours.clear();
  drawCharts("[data-chart]");
});

addEventListener("click", async ({ target }) => {
  const key = target.closest(".legend button");
  if (!key) return;
  key.ariaPressed = String(key.ariaPressed === "false");
  await loadPlotly();
  draw(key.closest("figure").querySelector("[data-chart]"));
});
