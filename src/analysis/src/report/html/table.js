// The sortable, searchable table.

// Laying out more rows than this would make typing in the search box lag.
const ROWS_DRAWN = 300;

function startTable() {
  const count = (value) => value.toLocaleString("en-US");
  const about = (ns, row) => (row.median_exact ? "" : "~") + duration(ns);
  const columns = [
    { key: "share", heading: "Share", show: (share) => `${(share * 100).toFixed(1)}%`, when: data.timed },
    { key: "total_ns", heading: "Total", show: duration, when: data.timed },
    { key: "count", heading: "Count", show: count },
    { key: "failed", heading: "Failed", show: count, when: data.rows.some((row) => row.failed) },
    { key: "mean_ns", heading: "Mean", show: duration, when: data.timed },
    { key: "median_ns", heading: "Median", show: about, when: data.timed },
    { key: "min_ns", heading: "Min", show: duration, when: data.timed },
    { key: "max_ns", heading: "Max", show: duration, when: data.timed },
    { key: "host_ns", heading: "Host time", show: duration },
    { key: "label", heading: data.heading, isText: true },
    { key: "shape", heading: "Shape", isText: true, when: data.rows.some((row) => row.shape) },
  ].filter(({ when = true }) => when);
  const search = document.getElementById("search");
  const order = { column: columns.find(({ key }) => key === (data.timed ? "total_ns" : "count")), descending: true };
  let chosen = null;

  function cell({ key, show = String }, row) {
    const made = element("td", { className: key }, row[key] == null ? "-" : show(row[key], row));
    if (key === "share") made.style.setProperty("--filled", `${(row.share ?? 0) * 100}%`);
    if (key === "label" && row.kernel) made.prepend(element("span", { className: "swatch", style: `background: ${colourOf(row.kernel)}` }));
    if (key === "label" && row === chosen && row.name) made.append(element("div", { className: "whole" }, row.name));
    return made;
  }

  function compare(a, b) {
    const { key, isText } = order.column;
    const rising = isText ? a[key].localeCompare(b[key]) : (a[key] ?? -1) - (b[key] ?? -1);
    return order.descending ? -rising : rising;
  }

  function update() {
    const wanted = search.value.trim().toLowerCase();
    const found = data.rows.filter((row) => `${row.label}\n${row.name ?? ""}`.toLowerCase().includes(wanted)).sort(compare);
    const line = (row) => {
      const onclick = () => {
        // Selecting a name to copy it is not a click on its row.
        if (!getSelection().isCollapsed) return;
        chosen = chosen === row ? null : row;
        update();
      };
      return element("tr", { onclick, className: row === chosen ? "chosen" : "" }, ...columns.map((column) => cell(column, row)));
    };
    document.querySelector("tbody").replaceChildren(...found.slice(0, ROWS_DRAWN).map(line));
    for (const column of columns) {
      column.header.ariaSort = column === order.column ? (order.descending ? "descending" : "ascending") : null;
    }
    const shown = Math.min(found.length, ROWS_DRAWN);
    const more = found.length > shown ? " Search or sort for the others." : "";
    document.getElementById("row-count").textContent =
      `${count(shown)} of ${count(data.rows.length)} rows.${more} A click shows the whole name and marks a kernel in the timeline.`;
    const marked = new Set((chosen ? [chosen] : found).map((row) => row.kernel));
    highlight((chosen || wanted) && data.rows[0]?.kernel ? (name) => marked.has(name) : null);
  }

  for (const column of columns) {
    const onclick = () => {
      order.descending = order.column === column ? !order.descending : !column.isText;
      order.column = column;
      update();
    };
    column.header = element("th", { className: column.isText ? column.key : "" }, element("button", { onclick }, column.heading));
  }
  document.querySelector("thead").append(element("tr", {}, ...columns.map(({ header }) => header)));
  document.getElementById("table-heading").textContent = `By ${data.heading.toLowerCase()}`;
  search.addEventListener("input", () => ((chosen = null), update()));
  update();
}

startTable();
