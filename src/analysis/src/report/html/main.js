// Starts the page, and joins its answers and its table to the timeline.

// A launch that is gone to has up to this many of its row's bars on each side.
const NEIGHBOURS = 40;

const scrollToTimeline = () => byId("view").scrollIntoView({ block: "nearest" });

// Shows a bar among those around it. One that never ends is shown by its start.
function goToSpot(timeline, spot) {
  const { starts } = spot.row;
  const count = Math.min(NEIGHBOURS, Math.ceil(starts.length / 4));
  const [earlier, later] = [Math.max(0, spot.at - count), Math.min(starts.length - 1, spot.at + count)];
  const reach = Math.max(startOf(spot) - starts[earlier], starts[later] - startOf(spot));
  const isOpen = timeline.scene.bars.style[spot.row.bars[spot.at]] === Style.open;
  timeline.reveal(spot, Math.max(2.2 * reach, isOpen ? 0 : 4 * lengthOf(spot)) || Infinity);
}

// A place is a process, and one of its launches or else the moment of one of its calls.
function goToPlace(timeline, { process, id, time_ns }) {
  const spot = id == null ? findCall(timeline.scene, process, time_ns) : findLaunch(timeline.scene, process, id);
  if (spot) return goToSpot(timeline, spot);
  timeline.choose(null);
  const time = processes.get(process)?.offset_ns + time_ns;
  if (id == null && time <= timeline.scene.last + 1e9) timeline.show(time - 1e8, time + 1e7);
  const what = id == null ? `The call at ${elapsed(time_ns)}` : `Launch #${id}`;
  sayInDetail(`${what} is not in the timeline. --since draws another part of the trace, and \`cudatrace show\` has all of it.`);
}

// The buttons above the timeline, of which the page opens with the last that `opens`.
function viewsOf(timeline) {
  const { bars, rows } = timeline.scene;
  const own = rows.filter(({ track }) => track.process.process === data.main && track.kind === "steps");
  const spots = own.flatMap((row) => row.bars.map((bar, at) => ({ row, at, isGap: bars.style[bar] === Style.gap })));
  const steps = spots.filter(({ isGap }) => !isGap);
  // The first two may still be warming up, and the last lacks what comes between two.
  const step = steps[Math.max(0, Math.min(2, steps.length - 2))];
  const gap = spots.find(({ isGap }) => isGap);
  const [memory] = rows.filter((row) => row.track.curve).sort((a, b) => b.track.curve.peak_bytes - a.track.curve.peak_bytes);
  const showStep = () => timeline.show(startOf(step) - lengthOf(step) / 50, startOf(step) + lengthOf(step) * 1.02);
  const showPeak = () => {
    const { used, peak_bytes, peak_ns, process } = memory.track.curve;
    const at = used.findIndex((bytes, at) => bytes === peak_bytes && memory.starts[at] >= process.offset_ns + peak_ns);
    timeline.reveal({ row: memory, at }, step ? 2 * lengthOf(step) : Infinity);
  };
  return [
    { label: "Everything", opens: true, go: () => timeline.show(-Infinity, Infinity) },
    step && { label: "One step", opens: true, go: showStep },
    gap && { label: "Longest gap", go: () => timeline.reveal(gap, 3 * lengthOf(gap)) },
    memory && { label: "Peak memory", go: showPeak },
    data.failure != null && { label: "Failure", opens: true, go: () => goToPlace(timeline, data.places[data.failure]) },
  ].filter(Boolean);
}

async function startPage() {
  let timeline = null;
  const table = startTable({
    mark: (rows) => timeline?.mark(rows),
    picked: () => (timeline?.showFirst(), scrollToTimeline()),
    entered: (id, direction) => {
      if (!timeline) return;
      if (id == null) timeline.step(direction);
      else goToPlace(timeline, { process: timeline.scene.chosen?.row.track.process.process ?? data.main, id });
      scrollToTimeline();
    },
  });
  timeline = await startTimeline();
  if (!timeline) {
    byId("tracks").hidden = true;
    return sayInDetail("There is no launch to draw.");
  }
  const views = viewsOf(timeline);
  byId("views").append(...views.map(({ label, go }) => element("button", { onclick: go }, label)));
  views.filter(({ opens }) => opens).forEach(({ go }) => go());
  for (const link of document.querySelectorAll("[data-place]")) {
    link.disabled = false;
    link.onclick = () => (goToPlace(timeline, data.places[link.dataset.place]), scrollToTimeline());
  }
  // Something may have been typed while the bars were unpacked.
  table.update();
}

startPage()
  .catch((error) => (sayInDetail(`This browser cannot show the timeline: ${error}`), reportError(error)))
  .finally(() => (document.body.dataset.ready = true));
