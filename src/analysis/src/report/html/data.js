// Unpacks the page's data (see packed.rs), and words quantities. The four scripts form one module.

const data = JSON.parse(document.getElementById("data").textContent);
const LEFT_OUT = "(left out)";
// Bars that overlap in one track are stacked, at most this deep.
const DEEPEST = 12;
// A stream's kernels often overlap by a hair, which is not worth a row.
const HAIR_NS = 2000;

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function duration(ns) {
  if (ns < 999.5) return `${Math.round(ns)} ns`;
  const [scale, unit] = ns < 999.5e3 ? [1e3, "us"] : ns < 999.5e6 ? [1e6, "ms"] : [1e9, "s"];
  const value = ns / scale;
  return `${value.toFixed((value < 9.995) + (value < 99.95))} ${unit}`;
}

const elapsed = (ns, decimals = 6) => `${ns < 0 ? "" : "+"}${(ns / 1e9).toFixed(decimals)}s`;

function colourOf(name) {
  let hash = 0;
  for (const letter of name) hash = Math.imul(hash ^ letter.codePointAt(0), 0x9e3779b1) >>> 1;
  return `hsl(${hash % 360} 62% ${62 + ((hash >> 12) % 12)}%)`;
}

async function inflate(base64) {
  const text = atob(base64);
  const bytes = new Uint8Array(text.length);
  for (let at = 0; at < text.length; at++) bytes[at] = text.charCodeAt(at);
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate-raw"));
  return new Uint8Array(await new Response(stream).arrayBuffer());
}

function varints(bytes, count) {
  const values = new Float64Array(count);
  for (let index = 0, at = 0; index < count; index++) {
    let value = 0;
    for (let scale = 1, more = true; more; scale *= 128) {
      value += (bytes[at] & 127) * scale;
      more = bytes[at++] > 127;
    }
    values[index] = value;
  }
  return values;
}

const signed = (change) => (change % 2 ? -(change + 1) / 2 : change / 2);

function accumulate(changes) {
  for (let at = 0, sum = 0; at < changes.length; at++) changes[at] = sum += signed(changes[at]);
}

// Every bar, as columns. Times are on the clock of the bar's own process.
async function unpackBars({ count, columns, texts, tracks }) {
  const [track, id, start, length, call, host, name, shape, args, context] = await Promise.all(
    columns.map(async (column) => varints(await inflate(column), count)),
  );
  [id, call, shape, args, context].forEach(accumulate);
  const trackEnds = new Float64Array(tracks.length);
  for (let bar = 0; bar < count; bar++) {
    start[bar] = trackEnds[track[bar]] + signed(start[bar]);
    trackEnds[track[bar]] = start[bar] + length[bar];
  }
  const text = `${LEFT_OUT}\n${new TextDecoder().decode(await inflate(texts))}`.split("\n");
  return { count, track, id, start, length, call, host, name, shape, args, context, text };
}

// The timeline's rows, top to bottom. A row's bars are in order and, but for the deepest row of a
// track, hardly overlap; `filled` is the sum of their lengths so far.
function arrangeRows(bars, tracks) {
  const members = tracks.map(() => []);
  for (let bar = 0; bar < bars.count; bar++) members[bars.track[bar]].push(bar);
  const kinds = ["ranges", "calls", "untimed", "kernels"];
  const place = (track) => [track.process, kinds.indexOf(track.kind), ...track.key];
  const byPlace = (a, b) => place(a.track).map((part, at) => part - place(b.track)[at]).find(Boolean) ?? 0;
  const ordered = tracks.map((track, at) => ({ track, own: members[at] })).sort(byPlace);
  return ordered.flatMap(({ track, own }) => {
    own.sort((a, b) => bars.start[a] - bars.start[b] || bars.length[b] - bars.length[a]);
    const stack = [];
    for (const bar of own) {
      const hair = track.kind === "kernels" ? Math.min(HAIR_NS, bars.length[bar] / 2) : 0;
      let row = stack.find((row) => row.end - hair <= bars.start[bar]) ?? stack[DEEPEST - 1];
      if (!row) stack.push((row = { end: 0, bars: [] }));
      row.end = Math.max(row.end, bars.start[bar] + bars.length[bar]);
      row.bars.push(bar);
    }
    return stack.map((row, depth) => {
      const starts = new Float64Array(row.bars.length);
      const filled = new Float64Array(row.bars.length + 1);
      row.bars.forEach((bar, at) => {
        starts[at] = track.offset_ns + bars.start[bar];
        filled[at + 1] = filled[at] + bars.length[bar];
      });
      return { track, depth, bars: row.bars, starts, filled, end: track.offset_ns + row.end, matches: null };
    });
  });
}

// The first place in `sorted`, from `low` on, that holds more than `value`.
function after(sorted, value, low = 0) {
  for (let high = sorted.length; low < high; ) {
    const middle = (low + high) >>> 1;
    if (sorted[middle] <= value) low = middle + 1;
    else high = middle;
  }
  return low;
}
