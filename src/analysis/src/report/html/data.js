// Unpacks the page's data (see packed.rs), and words quantities. The scripts form one module.

const data = JSON.parse(document.getElementById("data").textContent);
const LEFT_OUT = "(left out)";
const Style = { plain: 0, failed: 1, open: 2, copy: 3, spread: 4, gap: 5 };
const processes = new Map(data.timeline.processes.map((process) => [process.process, process]));

const byId = (id) => document.getElementById(id);

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

const number = (value) => value.toLocaleString("en-US");

function duration(ns) {
  if (ns < 999.5) return `${Math.round(ns)} ns`;
  const [scale, unit] = ns < 999.5e3 ? [1e3, "us"] : ns < 999.5e6 ? [1e6, "ms"] : [1e9, "s"];
  const value = ns / scale;
  return `${value.toFixed((value < 9.995) + (value < 99.95))} ${unit}`;
}

function size(bytes) {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(1, bytes)) / 10));
  const value = bytes / 1024 ** power;
  return `${value.toFixed(Number.isInteger(value) ? 0 : 1)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

// Cut rather than rounded, as in the command's own output.
function elapsed(ns, decimals = 6) {
  const unit = 10 ** (9 - decimals);
  return `${ns < 0 ? "" : "+"}${((Math.trunc(ns / unit) * unit) / 1e9).toFixed(decimals)}s`;
}

function colourOf(name) {
  let hash = 0;
  for (const letter of name) hash = Math.imul(hash ^ letter.codePointAt(0), 0x9e3779b1) >>> 1;
  // Red is kept for what failed.
  return `hsl(${25 + (hash % 300)} 62% ${62 + ((hash >> 12) % 12)}%)`;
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

const unpackColumns = ({ columns, count }) => Promise.all(columns.map(async (column) => varints(await inflate(column), count)));

const signed = (change) => (change % 2 ? -(change + 1) / 2 : change / 2);

function accumulate(changes) {
  for (let at = 0, sum = 0; at < changes.length; at++) changes[at] = sum += signed(changes[at]);
}

// Every bar, as columns. Times are on the clock of the bar's own process.
async function unpackBars() {
  const { count, texts, tracks } = data.timeline;
  const [track, id, start, length, call, host, name, shape, args, context, site, operators, row, style] =
    await unpackColumns(data.timeline);
  [id, call, shape, args, context].forEach(accumulate);
  const trackEnds = new Float64Array(tracks.length);
  for (let bar = 0; bar < count; bar++) {
    start[bar] = trackEnds[track[bar]] + signed(start[bar]);
    trackEnds[track[bar]] = start[bar] + length[bar];
  }
  const text = `${LEFT_OUT}\n${new TextDecoder().decode(await inflate(texts))}`.split("\n");
  return { count, track, id, start, length, call, host, name, shape, args, context, site, operators, row, style, text };
}

// Each device's memory over time. Its times are on the axis, which all processes share.
function unpackCurves() {
  const unpack = async (process, curve) => {
    const columns = await unpackColumns(curve);
    columns.forEach(accumulate);
    const [times, used, reserved] = columns;
    const top = [used, reserved].reduce((most, values) => values.reduce((a, b) => Math.max(a, b), most), 1);
    return { ...curve, process, times: times.map((ns) => ns + process.offset_ns), used, reserved, top };
  };
  return Promise.all(data.timeline.processes.flatMap((process) => process.memory.map((curve) => unpack(process, curve))));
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
