// Draws the charts that the server describes, in the viewer's zone and theme. A click opens the calls behind a point.

// Plotly knows no zones, so it is given local times as if they had none.
function wallClock(seconds) {
  const moment = new Date(seconds * 1000);
  return new Date(moment - moment.getTimezoneOffset() * 60000).toISOString().slice(0, 19);
}

// Plotly has only English names for the months.
const DATES_IN_DIGITS = {
  hoverformat: "%Y-%m-%d %H:%M",
  tickformatstops: [{ dtickrange: [null, 86399999], value: "%H:%M\n%Y-%m-%d" }, { dtickrange: [86400000, null], value: "%m-%d\n%Y" }],
};

const asText = (text) => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;");

function drawChart(element) {
  const { since, step, bounds, unit, series, marks } = JSON.parse(element.nextElementSibling.textContent);
  const theme = (name) => getComputedStyle(element).getPropertyValue(name).trim();
  const dark = document.documentElement.classList.contains("dark");
  const [ink, grid] = dark ? ["#9ca3af", "#ffffff14"] : ["#6b7280", "#0000000f"];
  const end = since + step * series[0].values.length;
  const traces = series.map(({ name, kind, tone, values }) => ({
    name: asText(name),
    x: values.map((_, index) => wallClock(since + index * step)),
    y: values,
    marker: { color: theme(`--tone-${tone}`), size: 3 },
    hovertemplate: `%{y:,.4~r}${unit && " " + unit}`,
    ...(kind === "bar"
      ? { type: "bar", offset: step * 60, width: step * 880 }
      : { type: "scatter", mode: kind === "guide" ? "lines" : "lines+markers", line: { width: 1.75, dash: kind === "guide" ? "dash" : "solid" } }),
  }));
  const largest = Math.max(...series.flatMap(({ values }) => values));
  const spansOrders = unit === "ms" && largest > 30 * Math.min(...series.flatMap(({ values }) => values.filter(Boolean)));
  const countsFew = !unit && largest < 4 && series.every(({ values }) => values.every(Number.isInteger));
  const layout = {
    barmode: "stack",
    hovermode: "x unified",
    dragmode: false,
    margin: { l: 8, r: 8, t: marks.length ? 20 : 8, b: 8 },
    font: { family: theme("font-family"), size: 12, color: ink },
    paper_bgcolor: "transparent",
    plot_bgcolor: "transparent",
    hoverlabel: { bgcolor: dark ? "#1f2937" : "#fff", bordercolor: grid },
    showlegend: false,
    xaxis: { type: "date", ...(document.documentElement.lang !== "en" && DATES_IN_DIGITS), range: [wallClock(since), wallClock(end)], showgrid: false, automargin: true, tickangle: 0, nticks: Math.ceil(element.clientWidth / 130) },
    yaxis: { gridcolor: grid, zerolinecolor: grid, rangemode: "tozero", automargin: true, ticksuffix: `${unit && " " + unit} `, nticks: 5, ...(spansOrders && { type: "log", dtick: 1, tickformat: ",~g" }), ...(countsFew && { dtick: 1 }) },
    shapes: marks.map(([at]) => ({ type: "line", x0: wallClock(at), x1: wallClock(at), yref: "paper", y0: 0, y1: 1, line: { color: ink, width: 1, dash: "dot" } })),
    annotations: marks.map(([at, text]) => ({ x: wallClock(at), yref: "paper", y: 1, yanchor: "bottom", text: asText(text), showarrow: false })),
  };
  Plotly.react(element, traces, layout, { displayModeBar: false, responsive: true });
  element.removeAllListeners("plotly_click");
  element.on("plotly_click", ({ points, event }) => {
    const start = since + points[0].pointIndex * step;
    const height = event.clientY - element.getBoundingClientRect().top;
    const drawn = points.filter(({ curveNumber }) => series[curveNumber].kind !== "guide").sort((one, other) => other.y - one.y);
    const under = drawn.find(({ bbox }) => bbox && isBetween(height, bbox.y0, bbox.y1)) ?? drawn[0] ?? points[0];
    const url = new URL(series[under.curveNumber].link, location.href);
    // The first and last steps end where the period does.
    const isLast = start + step >= end;
    url.searchParams.set("since", start === since ? bounds.since : new Date(start * 1000).toISOString());
    url.searchParams.set("until", isLast ? bounds.until : new Date((start + step) * 1000).toISOString());
    location.assign(url);
  });
}

const isBetween = (value, one, other) => value >= Math.min(one, other) && value <= Math.max(one, other);
const drawCharts = () => document.querySelectorAll("[data-chart]").forEach(drawChart);

drawCharts();
new MutationObserver(drawCharts).observe(document.documentElement, { attributeFilter: ["class"] });
