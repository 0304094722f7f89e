// Draws the charts that the server describes in `data-chart` (see charts/model.py) in the page's colours.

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
  if (!series.low) return undefined;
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

// Their sizes differ, so that several can be told apart on one point.
const SYMBOLS = { square: ["square-open", 20], diamond: ["diamond-open", 17], triangle: ["triangle-up-open", 17], cross: ["x-thin-open", 17] };
const circles = (series) => series.hollow?.map((hollow) => (hollow ? "circle-open" : "circle")) ?? "circle";
const markers = (series, trace, marker) => ({ ...trace, mode: "markers", marker: { color: colour(series.colour), ...marker } });

const MARKS = {
  line: (series, trace) => [
    ...(series.low ? [band(series)] : []),
    {
      ...trace,
      mode: series.x.length > MOST_MARKERS ? "lines" : "lines+markers",
      line: { color: colour(series.colour), width: series.x.length > MOST_MARKERS ? 1.25 : 2 },
      marker: { size: 7, symbol: circles(series) },
    },
  ],
  rings: (series, trace) => [{ ...markers(series, trace, { size: 7, symbol: "circle-open" }), ...(series.x.length <= MOST_MARKERS && { error_y: whiskers(series, series.y) }) }],
  dots: (series, trace) => [markers(series, trace, { size: 9, opacity: 0.75, line: { color: colour("surface"), width: 1 } })],
  range: (series, trace) => [{ ...trace, type: "bar", marker: { color: colour(series.colour, 0.45) }, error_y: whiskers(series, series.y) }],
  interval: (series, trace) => [{ ...markers(series, trace, { size: 10, symbol: circles(series) }), error_x: whiskers(series, series.x) }],
  whiskers: (series, trace) => [{ ...markers(series, trace, { size: 9 }), error_y: whiskers(series, series.y) }],
  symbols: (series, trace) => [markers(series, trace, { symbol: SYMBOLS[series.symbol][0], size: SYMBOLS[series.symbol][1], line: { width: 2 } })],
};

function traces(series) {
  const trace = { x: series.x, y: series.y, hovertext: series.hover.map(lines), hoverinfo: "text", customdata: series.jobs };
  return MARKS[series.mark](series, trace);
}

function axis({ title, scale, ticks, span, from_zero }) {
  return {
    title: { text: inert(title), standoff: 10, font: { size: 12 } },
    type: scale === "powers" ? "log" : scale,
    range: span,
    rangemode: from_zero ? "tozero" : "normal",
    ...(ticks && { tickvals: ticks.map(([value]) => value), ticktext: ticks.map(([, text]) => lines(text)) }),
    ...(scale === "log" && !ticks && { dtick: "D2", minorloglabels: "complete" }),
    ...(scale === "powers" && { dtick: 1 }),
    exponentformat: scale === "powers" ? "e" : "none",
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

function ruleLine({ x, y, colour: ink }) {
  const ends = x === undefined ? { y0: y, y1: y, xref: "paper", x0: 0, x1: 1 } : { x0: x, x1: x, yref: "paper", y0: 0, y1: 1 };
  return { type: "line", ...ends, line: { color: colour(ink), width: 1.5, dash: "dot" } };
}

function ruleLabel({ x, y, label, colour: ink }) {
  const place = x === undefined ? { y, xref: "paper", x: 1, xanchor: "right" } : { x, yref: "paper", y: 1 };
  return { ...place, yanchor: "bottom", text: inert(label), showarrow: false, font: { color: colour(ink) } };
}

function layout(chart) {
  const family = getComputedStyle(document.body).fontFamily;
  return {
    xaxis: axis(chart.x),
    yaxis: axis(chart.y),
    shapes: chart.rules.map(ruleLine),
    annotations: chart.rules.map(ruleLabel),
    font: { family, size: 11.5, color: colour("soft") },
    hoverlabel: { align: "left", bgcolor: colour("surface"), bordercolor: colour("edge"), font: { family, size: 12, color: colour("ink") } },
    margin: { t: chart.rules.length ? 24 : 6, r: 12, b: 44, l: 56 },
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

// Hidden lines are remembered for this tab, so that neither a live update nor a reload brings them back.
const memoryOf = (plot) => `hidden ${location.pathname} ${plot.ariaLabel}`;
const hiddenIn = (plot) => new Set(JSON.parse(sessionStorage.getItem(memoryOf(plot))));

function showLegend(plot) {
  const hidden = hiddenIn(plot);
  for (const key of plot.parentElement.querySelectorAll(".legend button")) key.ariaPressed = String(!hidden.has(key.value));
}

async function draw(plot) {
  const [chart, hidden] = [JSON.parse(plot.dataset.chart), hiddenIn(plot)];
  const shown = chart.series.filter((series) => !hidden.has(series.name));
  const first = !plot.classList.contains("js-plotly-plot");
  if (first) plot.replaceChildren();
  await Plotly.react(plot, shown.flatMap(traces), layout(chart), CONFIG);
  if (first) followLinks(plot);
  plot.dataset.drawn = "";
}

let plotly;

/** Plotly is large, so it is loaded only when a chart comes into view. */
function loadPlotly() {
  plotly ??= new Promise((onload, onerror) => {
    const src = new URL("plotly.min.js", import.meta.url).href;
    document.head.append(Object.assign(document.createElement("script"), { src, onload, onerror }));
  }).catch((error) => {
    plotly = undefined;
    throw error;
  });
  return plotly;
}

const painted = () => new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve)));
let drawing = Promise.resolve();

/** One chart at a time, each after a paint, so that text and scrolling never wait for them all. */
function drawSoon(plot) {
  drawing = drawing
    .then(painted)
    .then(loadPlotly)
    .then(() => plot.isConnected && draw(plot))
    .catch((error) => {
      plot.textContent = "The chart could not be drawn. Reload the page to try again.";
      console.error(error);
    });
}

const observer = new IntersectionObserver((entries) => {
  for (const { target } of entries.filter((entry) => entry.isIntersecting)) {
    observer.unobserve(target);
    drawSoon(target);
  }
}, { rootMargin: "150px" });

/** Has each chart drawn once it comes into view. */
export function watchCharts() {
  observer.disconnect();
  for (const plot of document.querySelectorAll("[data-chart]:not([data-drawn])")) {
    const { height_px } = JSON.parse(plot.dataset.chart);
    if (height_px) plot.style.height = `${height_px}px`;
    showLegend(plot);
    observer.observe(plot);
  }
}

addEventListener("themechange", () => {
  colours.clear();
  document.querySelectorAll("[data-drawn]").forEach(drawSoon);
});

addEventListener("click", ({ target }) => {
  const key = target.closest(".legend button");
  if (!key) return;
  const plot = key.closest("figure").querySelector("[data-chart]");
  const hidden = hiddenIn(plot);
  if (!hidden.delete(key.value)) hidden.add(key.value);
  sessionStorage.setItem(memoryOf(plot), JSON.stringify([...hidden]));
  showLegend(plot);
  drawSoon(plot);
});

// Plotly takes a touch for the start of a drag, which stops the page from scrolling. A tap still reaches it, as a click.
addEventListener("touchstart", (event) => event.target.closest(".plot") && event.stopPropagation(), { capture: true, passive: true });
