// Draws each chart from the JSON that follows it, in the page's own style.
const axis = {
  automargin: true,
  gridcolor: "#edf0f4",
  linecolor: "#d5dbe4",
  zerolinecolor: "#d5dbe4",
  ticklabelstandoff: 5,
  ticks: "",
  title: { font: { size: 12 }, standoff: 8 },
};
const template = {
  layout: {
    colorway: ["#0b6bcb", "#e8871e", "#1a9a77", "#8a5cd6", "#d1495b", "#64748b"],
    font: { family: getComputedStyle(document.body).fontFamily, size: 12, color: "#475569" },
    hoverlabel: { namelength: -1 },
    legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom", traceorder: "normal" },
    margin: { l: 8, r: 12, t: 26, b: 8 },
    xaxis: axis,
    yaxis: axis,
  },
};
const config = {
  displaylogo: false,
  modeBarButtons: [["toImage", "zoom2d", "pan2d", "resetScale2d"]],
  responsive: true,
  showSendToCloud: false,
  toImageButtonOptions: { format: "svg" },
};
for (const chart of document.querySelectorAll(".chart")) {
  const { data, layout } = JSON.parse(chart.nextElementSibling.textContent);
  Plotly.newPlot(chart, data, { template, ...layout }, config);
}
