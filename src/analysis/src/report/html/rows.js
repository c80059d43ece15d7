// Arranges bars and curves in the timeline's rows, and finds bars in them.
// A bar is found as a spot: its row, and its place `at` in that row.

const AXIS_HEIGHT = 22;
const ROW_HEIGHT = 22;
// A curve that is alone has more room.
const [MEMORY_HEIGHT, LONE_MEMORY_HEIGHT] = [44, 70];
// Bars that overlap in one track are stacked, at most this deep.
const DEEPEST = 12;
// A stream's kernels often overlap by a hair, which is not worth a row.
const HAIR_NS = 2000;
const KINDS = ["steps", "ranges", "calls", "untimed", "kernels", "memory"];

// The rows, top to bottom. A row's bars are in order and, but for the deepest row of a track, hardly
// overlap; `filled` is the sum of their lengths so far.
function arrangeRows(bars, curves) {
  const tracks = data.timeline.tracks.map((track) => ({ ...track, process: processes.get(track.process), bars: [] }));
  for (let bar = 0; bar < bars.count; bar++) tracks[bars.track[bar]].bars.push(bar);
  stretchOpenCalls(bars, tracks);
  for (const curve of curves) {
    tracks.push({ kind: "memory", label: `GPU ${curve.device} memory`, process: curve.process, key: [curve.device, 0], curve });
  }
  const place = (track) => [track.process.process, KINDS.indexOf(track.kind), ...track.key];
  tracks.sort((a, b) => place(a).map((part, at) => part - place(b)[at]).find(Boolean) ?? 0);
  const rows = tracks.flatMap((track) => (track.curve ? [memoryRow(track, curves.length > 1 ? MEMORY_HEIGHT : LONE_MEMORY_HEIGHT)] : stackedRows(bars, track)));
  let top = AXIS_HEIGHT;
  for (const row of rows) {
    const { label, process } = row.track;
    Object.assign(row, { top, label: process.name ? `${process.name}: ${label}` : label, matches: null });
    top += row.height;
  }
  return rows;
}

// A call that never returned is drawn past the end of all else, far enough to be seen.
function stretchOpenCalls(bars, tracks) {
  if (!bars.style.includes(Style.open)) return;
  const startOf = (bar) => tracks[bars.track[bar]].process.offset_ns + bars.start[bar];
  let [first, last] = [Infinity, 0];
  for (let bar = 0; bar < bars.count; bar++) {
    first = Math.min(first, startOf(bar));
    last = Math.max(last, startOf(bar) + bars.length[bar]);
  }
  const end = last + Math.max(1000, Math.round((last - first) / 20));
  bars.style.forEach((style, bar) => style === Style.open && (bars.length[bar] = end - startOf(bar)));
}

function stackedRows(bars, track) {
  // The gap goes last, so that the steps keep to one row.
  const isGap = (bar) => bars.style[bar] === Style.gap;
  track.bars.sort((a, b) => isGap(a) - isGap(b) || bars.start[a] - bars.start[b] || bars.length[b] - bars.length[a]);
  const stack = [];
  for (const bar of track.bars) {
    const hair = track.kind === "kernels" ? Math.min(HAIR_NS, bars.length[bar] / 2) : 0;
    let row = stack.find((row) => row.end - hair <= bars.start[bar]) ?? (isGap(bar) ? null : stack[DEEPEST - 1]);
    if (!row) stack.push((row = { end: 0, bars: [] }));
    row.end = Math.max(row.end, bars.start[bar] + bars.length[bar]);
    row.bars.push(bar);
  }
  const { offset_ns } = track.process;
  return stack.map((row, depth) => {
    const starts = new Float64Array(row.bars.length);
    const filled = new Float64Array(row.bars.length + 1);
    const alarms = [];
    row.bars.forEach((bar, at) => {
      starts[at] = offset_ns + bars.start[bar];
      filled[at + 1] = filled[at] + bars.length[bar];
      if (isAlarm(bars, bar)) alarms.push(at);
    });
    return { track, depth, height: ROW_HEIGHT, bars: row.bars, starts, filled, alarms, end: offset_ns + row.end };
  });
}

// Healthy jobs have failed calls too, as when a library probes for what the GPU can run.
const isAlarm = (bars, bar) => bars.style[bar] === Style.failed && (data.failure != null || bars.id[bar] > 0);

// Its points stand for bars.
function memoryRow(track, height) {
  const { times } = track.curve;
  return { track, depth: 0, height, bars: [], starts: times, end: times.at(-1) };
}

const holdsLaunches = (row) => row.track.kind === "kernels" || row.track.kind === "untimed";
const startOf = ({ row, at }) => row.starts[at];
const lengthOf = ({ row, at }) => (row.track.curve ? 0 : row.filled[at + 1] - row.filled[at]);

// Of the places that `wanted` lists, or else of all, the one whose bar is nearest to `time`, and how near.
function nearest(row, time, wanted) {
  const next = after(row.starts, time);
  const index = wanted && after(wanted, next - 1);
  const [earlier, later] = wanted ? [wanted[index - 1], wanted[index]] : [next - 1, next];
  const behind = earlier >= 0 ? Math.max(0, time - row.starts[earlier] - lengthOf({ row, at: earlier })) : Infinity;
  const ahead = (row.starts[later] ?? Infinity) - time;
  return { row, at: behind <= ahead ? earlier : later, distance: Math.min(behind, ahead) };
}

// The launch with this id or, where that is a graph launch's own, the graph's first kernel, which has no call.
function findLaunch({ bars, rows }, process, id) {
  const own = rows.filter((row) => row.track.process.process === process && holdsLaunches(row));
  const find = (isWanted) => own.map((row) => ({ row, at: row.bars.findIndex(isWanted) })).find(({ at }) => at >= 0);
  return id > 0 && (find((bar) => bars.id[bar] === id) ?? find((bar) => bars.id[bar] === id + 1 && !bars.host[bar]));
}

// The call that was being made at this moment of its process; of two, the one that began later.
function findCall({ rows }, process, time_ns) {
  const own = rows.filter(({ track }) => track.process.process === process && ["calls", "untimed"].includes(track.kind));
  const spots = own.map((row) => nearest(row, row.track.process.offset_ns + time_ns));
  return spots.filter(({ distance }) => distance === 0).sort((a, b) => startOf(b) - startOf(a))[0] ?? null;
}
