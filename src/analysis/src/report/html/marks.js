// Marks the launches of some of the table's rows, and steps through them.

// `view` is what timeline.js offers: the scene, `choose`, `reveal` and `repaint`.
function startMarks(view) {
  const { scene } = view;
  const marked = () => scene.rows.filter((row) => row.matches?.length);
  // Spots are in the order of time, then of rows.
  const order = (a, b) => startOf(a) - startOf(b) || a.row.top - b.row.top || a.at - b.at;
  let [total, copies, undrawn] = [0, 0, 0];

  // How many of a row's marked bars come before `spot`.
  function before(row, spot) {
    let [low, high] = [0, row.matches.length];
    while (low < high) {
      const middle = (low + high) >>> 1;
      if (order({ row, at: row.matches[middle] }, spot) < 0) low = middle + 1;
      else high = middle;
    }
    return low;
  }

  const isMarked = (spot) => Boolean(spot?.row.matches) && spot.row.matches[before(spot.row, spot)] === spot.at;

  function tell() {
    const place = isMarked(scene.chosen) ? marked().reduce((sum, row) => sum + before(row, scene.chosen), 1) : 0;
    const others = (copies ? `, ${number(copies)} of them copies` : "") + (undrawn > 0 ? `; ${number(undrawn)} more are not drawn` : "");
    byId("marked").textContent = `${place ? `${number(place)} of ` : ""}${number(total)} marked${others}`;
    byId("previous").disabled = byId("next").disabled = !total;
  }

  // The marked spot after `from`, or before it, going round at the ends.
  function neighbour(from, direction) {
    const firstOf = (place) => marked().map((row) => ({ row, at: row.matches[place(row)] })).filter(({ at }) => at !== undefined)
      .sort((a, b) => direction * order(a, b))[0];
    const passed = (row) => (row === from.row && isMarked(from) ? 1 : 0);
    return firstOf((row) => before(row, from) + (direction > 0 ? passed(row) : -1)) ?? firstOf((row) => (direction > 0 ? 0 : row.matches.length - 1));
  }

  const spotAt = (time) => ({ row: { starts: [time], top: 0 }, at: 0 });

  function step(direction) {
    const found = total && neighbour(scene.chosen ?? spotAt(direction > 0 ? scene.from : scene.to), direction);
    if (found) view.reveal(found);
  }

  // `rows` are the table's, or null to mark nothing.
  function mark(rows) {
    const wanted = new Uint8Array(data.rows.length + 1);
    rows?.forEach((row) => (wanted[row.number] = 1));
    for (const row of scene.rows) {
      row.matches = rows && holdsLaunches(row) ? [] : null;
      if (row.matches) row.bars.forEach((bar, at) => wanted[scene.bars.row[bar]] && row.matches.push(at));
    }
    total = marked().reduce((sum, row) => sum + row.matches.length, 0);
    copies = marked().reduce((sum, row) => sum + row.matches.filter((at) => !scene.bars.id[row.bars[at]]).length, 0);
    undrawn = (rows?.reduce((sum, row) => sum + row.count, 0) ?? 0) - (total - copies);
    byId("finder").hidden = !rows;
    tell();
    view.repaint();
  }

  // Goes to the first marked launch from the left edge on.
  function showFirst() {
    if (total) view.reveal(neighbour(spotAt(scene.from), 1));
  }

  byId("next").onclick = () => step(1);
  byId("previous").onclick = () => step(-1);
  return { mark, step, showFirst, tell };
}
