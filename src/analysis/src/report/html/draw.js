// Paints the timeline. The work is a few searches a pixel, however many bars there are.

const FONT = "11px system-ui, sans-serif";
const DIMMED = 0.12;
const GREY = "#aab4c0";
const RED = "#f4655f";
const STYLE_COLOURS = { [Style.open]: RED, [Style.copy]: "#8391a3", [Style.gap]: "#f2c14e" };

// `scene` holds the bars, the rows, the visible span (from, to), and the chosen spot. The canvas is
// only as high as what shows of the rows, which scroll under the axis.
function paint(canvas, scene) {
  const { clientWidth: width, clientHeight: height, scrollTop } = byId("tracks");
  canvas.style.height = `${height}px`;
  canvas.width = Math.round(width * devicePixelRatio);
  canvas.height = Math.round(height * devicePixelRatio);
  const pen = canvas.getContext("2d");
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.font = FONT;
  pen.textBaseline = "middle";
  const style = getComputedStyle(canvas);
  const ink = (name) => style.getPropertyValue(`--${name}`);
  const clip = (...sides) => (pen.beginPath(), pen.rect(...sides), pen.clip());

  scene.left ??= Math.ceil(Math.max(40, ...scene.rows.flatMap((row) => [row.label, legendOf(row)]).map((text) => pen.measureText(text).width))) + 16;
  scene.width = Math.max(1, width - scene.left);
  paintAxis(pen, scene, height, ink);
  clip(0, AXIS_HEIGHT, width, height);
  pen.translate(0, -scrollTop);
  const visible = scene.rows.filter((row) => row.top + row.height > scrollTop && row.top < scrollTop + height);
  for (const row of visible.filter((row) => row.depth === 0)) {
    pen.fillStyle = ink("rule");
    pen.fillRect(0, row.top, width, 1);
    pen.fillStyle = ink("text");
    pen.fillText(row.label, 8, row.top + ROW_HEIGHT / 2 + 1);
    pen.fillStyle = ink("faint");
    if (row.track.curve) pen.fillText(legendOf(row), 8, row.top + ROW_HEIGHT + 8);
  }
  pen.translate(scene.left, 0);
  clip(0, scrollTop, scene.width, height);
  for (const row of visible) (row.track.curve ? paintMemory : paintRow)(pen, scene, row, ink);
  paintChosen(pen, scene, ink);
}

const legendOf = ({ track: { curve } }) => (!curve ? "" : curve.of_tensors ? "■ tensors  — reserved" : "■ allocations");

const xOf = ({ from, to, width }, ns) => ((ns - from) * width) / (to - from);

function paintAxis(pen, scene, height, ink) {
  const { from, to, width, left } = scene;
  const least = Math.max(1, ((to - from) * 130) / width);
  const power = 10 ** Math.floor(Math.log10(least));
  const interval = [1, 2, 5, 10].map((times) => times * power).find((ns) => ns >= least);
  const decimals = Math.max(0, 9 - Math.floor(Math.log10(interval)));
  for (let tick = Math.ceil(from / interval), count = 0; tick * interval < to && count < width; tick++, count++) {
    const x = left + Math.round(xOf(scene, tick * interval));
    pen.fillStyle = ink("rule");
    pen.fillRect(x, 4, 1, height);
    pen.fillStyle = ink("faint");
    pen.fillText(elapsed(tick * interval, decimals), x + 4, AXIS_HEIGHT / 2);
  }
}

function paintRow(pen, scene, row) {
  const { bars, from, to, width, colours } = scene;
  const nsPerPixel = (to - from) / width;
  const [top, height] = [row.top + 3, ROW_HEIGHT - 5];
  const isGrey = row.track.kind === "calls" || row.track.kind === "steps";
  const colour = (name) => (isGrey ? GREY : (colours[name] ??= colourOf(bars.text[name])));
  const fill = (bar) => (isAlarm(bars, bar) ? RED : (STYLE_COLOURS[bars.style[bar]] ?? colour(bars.name[bar])));
  // The first of the listed places from `at` up to `next`.
  const firstOf = (places, at, next) => [places?.[after(places, at - 1)]].find((place) => place < next);

  for (let at = Math.max(0, after(row.starts, from) - 1); row.starts[at] < to; ) {
    const bar = row.bars[at];
    const x = xOf(scene, row.starts[at]);
    const wide = bars.length[bar] / nsPerPixel;
    let next = at + 1;
    if (wide < 1) {
      next = after(row.starts, from + (Math.floor(x) + 1) * nsPerPixel, next);
      // The last bar to start in this pixel may reach far beyond it.
      if (next > at + 1 && bars.length[row.bars[next - 1]] >= nsPerPixel) next--;
    }
    const marked = firstOf(row.matches, at, next);
    const dimmed = row.matches && marked === undefined;
    if (wide < 1) {
      const busy = Math.min(1, (row.filled[next] - row.filled[at]) / nsPerPixel);
      // The bar at the middle of the pixel's busy time is likely a long one.
      const middle = Math.min(next, after(row.filled, (row.filled[at] + row.filled[next]) / 2, at)) - 1;
      const salient = marked ?? (dimmed ? undefined : firstOf(row.alarms, at, next));
      pen.globalAlpha = dimmed ? DIMMED : salient === undefined ? 0.4 + 0.6 * busy : 1;
      pen.fillStyle = fill(row.bars[salient ?? middle]);
      pen.fillRect(Math.floor(x), top, salient === undefined ? 1 : 2, height);
    } else {
      const left = Math.max(x, -1);
      const shown = Math.min(x + wide, width + 1) - left;
      pen.globalAlpha = dimmed ? DIMMED : 1;
      pen.fillStyle = fill(bar);
      if (shown > 0) pen.fillRect(left, top, Math.max(1, shown - (row.track.kind === "steps" ? 1.5 : 0.5)), height);
      if (shown > 30 && !dimmed) paintLabel(pen, titleOf(bars, row, bar), left + 3, top + height / 2, shown - 6);
    }
    at = next;
  }
  pen.globalAlpha = 1;
}

function titleOf(bars, { track }, bar) {
  const open = track.process.is_running ? ", not yet returned" : ", never returned";
  return bars.text[bars.name[bar]] + (bars.style[bar] === Style.open ? open : "");
}

function paintLabel(pen, text, x, y, room) {
  const width = pen.measureText(text).width;
  pen.fillStyle = "#14171c";
  pen.fillText(width <= room ? text : `${text.slice(0, Math.max(1, Math.floor((text.length * room) / width) - 2))}…`, x, y + 1, room);
}

// Each pixel has the highest value that was held in it, so that no peak falls between two.
function paintMemory(pen, scene, row, ink) {
  const { from, to, width } = scene;
  const { curve } = row.track;
  const bottom = row.top + row.height - 2;
  const yOf = (bytes) => bottom - ((row.height - 20) * bytes) / curve.top;
  const trace = (values) => {
    const [first, last] = [curve.times[0], curve.is_cut ? row.end : scene.last].map((ns) => xOf(scene, ns));
    const [left, right] = [Math.max(0, Math.floor(first)), Math.min(width, Math.floor(last) + 1)];
    pen.beginPath();
    for (let x = left, at = Math.max(0, after(curve.times, from) - 1); x < right; x++) {
      const end = from + ((x + 1) * (to - from)) / width;
      let highest = values[at];
      while (curve.times[at + 1] < end) highest = Math.max(highest, values[++at]);
      pen.lineTo(x, yOf(highest));
      pen.lineTo(x + 1, yOf(highest));
    }
    return { left, right };
  };
  const { left, right } = trace(curve.used);
  pen.lineTo(right, bottom);
  pen.lineTo(left, bottom);
  pen.fillStyle = ink("memory");
  if (left < right) pen.fill();
  if (curve.of_tensors) {
    trace(curve.reserved);
    Object.assign(pen, { strokeStyle: ink("faint"), lineWidth: 1 }).stroke();
  }
  const x = xOf(scene, curve.process.offset_ns + curve.peak_ns);
  const label = `${curve.is_cut ? "highest of the part drawn" : "peak"} ${size(curve.peak_bytes)}`;
  const text = x < 0 ? `← ${label}` : x > width ? `${label} →` : label;
  const room = pen.measureText(text).width + 6;
  pen.fillStyle = ink("accent");
  pen.fillRect(x - 0.5, row.top + 4, 1.5, bottom - row.top - 4);
  pen.fillText(text, x + room > width ? Math.min(x, width) - room : Math.max(x, 0) + 5, row.top + 10);
}

function paintChosen(pen, scene, ink) {
  const { chosen, width } = scene;
  if (!chosen) return;
  const left = Math.max(xOf(scene, startOf(chosen)), -4);
  const right = Math.min(xOf(scene, startOf(chosen) + lengthOf(chosen)), width + 4);
  Object.assign(pen, { strokeStyle: ink("text"), lineWidth: 2 });
  const isPoint = Boolean(chosen.row.track.curve);
  const top = chosen.row.top + (isPoint ? 18 : 2);
  const sides = isPoint ? [left, top, 0, chosen.row.height - 20] : [left - 1, top, Math.max(1, right - left) + 2, ROW_HEIGHT - 3];
  if (right >= left) pen.strokeRect(...sides);
}
