// The sortable, searchable table.

// Laying out more rows than this would make typing in the search box lag.
const ROWS_DRAWN = 300;
const LAUNCH_ID = /^#\d+$/;

// `listener` is told of the rows to `mark`, of a row that was `picked`, and of what was `entered` in the search box.
function startTable(listener) {
  const about = (ns, row) => (row.median_exact ? "" : "~") + duration(ns);
  const columns = [
    { key: "share", heading: "Share", show: (share) => `${(share * 100).toFixed(1)}%`, when: data.timed },
    { key: "total_ns", heading: "Total", show: duration, when: data.timed },
    { key: "copy_ns", heading: "Copies", show: duration, when: data.rows.some((row) => row.copy_ns != null) },
    { key: "count", heading: "Count", show: number },
    { key: "failed", heading: "Failed", show: number, when: data.rows.some((row) => row.failed) },
    { key: "mean_ns", heading: "Mean", show: duration, when: data.timed },
    { key: "median_ns", heading: "Median", show: about, when: data.timed },
    { key: "min_ns", heading: "Min", show: duration, when: data.timed },
    { key: "max_ns", heading: "Max", show: duration, when: data.timed },
    { key: "host_ns", heading: "Host time", show: duration },
    { key: "label", heading: data.heading, isText: true },
    { key: "shape", heading: data.shape_heading, isText: true, when: data.rows.some((row) => row.shape) },
  ].filter(({ when = true }) => when);
  const search = byId("search");
  const order = { column: columns.find(({ key }) => key === (data.timed ? "total_ns" : "count")), descending: true };
  let chosen = null;
  // Bars know their rows by these numbers.
  data.rows.forEach((row, at) => (row.number = at + 1));

  function cell({ key, show = String }, row) {
    const made = element("td", { className: key }, row[key] == null ? "-" : show(row[key], row));
    if (key === "share") made.style.setProperty("--filled", `${(row.share ?? 0) * 100}%`);
    if (key === "label" && row.kernel) made.prepend(element("span", { className: "swatch", style: `background: ${colourOf(row.kernel)}` }));
    if (key === "label" && row === chosen && row.name && row.name !== row.label) made.append(element("div", { className: "whole" }, row.name));
    return made;
  }

  function compare(a, b) {
    const { key, isText } = order.column;
    const rising = isText ? a[key].localeCompare(b[key]) : (a[key] ?? -1) - (b[key] ?? -1);
    return order.descending ? -rising : rising;
  }

  function line(row, at) {
    const made = element("tr", { tabIndex: 0, className: row === chosen ? "chosen" : "" }, ...columns.map((column) => cell(column, row)));
    const toggle = () => {
      chosen = chosen === row ? null : row;
      update();
      document.querySelector("tbody").children[at].focus({ preventScroll: true });
      if (chosen) listener.picked();
    };
    // Selecting a name to copy it is not a click on its row.
    made.onclick = () => void (getSelection().isCollapsed && toggle());
    onKeys(made, { Enter: toggle, " ": toggle, ArrowDown: () => made.nextSibling?.focus(), ArrowUp: () => made.previousSibling?.focus() });
    return made;
  }

  function update() {
    const typed = search.value.trim().toLowerCase();
    const holding = (text) => data.rows.filter((row) => `${row.label}\n${row.name ?? ""}\n${row.shape}`.toLowerCase().includes(text));
    // A label's tag can be all digits too.
    const wanted = LAUNCH_ID.test(typed) && !holding(typed).length ? "" : typed;
    const found = holding(wanted).sort(compare);
    document.querySelector("tbody").replaceChildren(...found.slice(0, ROWS_DRAWN).map(line));
    for (const column of columns) {
      column.header.ariaSort = column === order.column ? (order.descending ? "descending" : "ascending") : null;
    }
    const shown = Math.min(found.length, ROWS_DRAWN);
    const more = found.length > shown ? " Search or sort for the others." : "";
    byId("row-count").textContent = `${number(shown)} of ${number(data.rows.length)} rows.${more} A click on one marks its launches in the timeline.`;
    listener.mark(chosen ? [chosen] : wanted ? found : null);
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
  byId("table-heading").textContent = `By ${data.heading.toLowerCase()}`;
  search.addEventListener("input", () => ((chosen = null), update()));
  search.addEventListener("keydown", ({ key, shiftKey }) => {
    const typed = search.value.trim();
    if (key === "Enter") listener.entered(LAUNCH_ID.test(typed) ? Number(typed.slice(1)) : null, shiftKey ? -1 : 1);
  });
  addEventListener("keydown", ({ key }) => key === "Escape" && ((search.value = ""), (chosen = null), update()));
  update();
  return { update };
}
