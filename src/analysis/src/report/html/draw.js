// Paints the timeline. The work is a few searches a pixel, however many bars there are.

const AXIS_HEIGHT = 22;
const ROW_HEIGHT = 22;
const FONT = "11px system-ui, sans-serif";
const DIMMED = 0.12;

// `scene` holds the bars, the rows, the visible span (from, to), and the chosen bar.
function paint(canvas, scene) {
  const width = canvas.parentElement.clientWidth;
  const height = AXIS_HEIGHT + scene.rows.length * ROW_HEIGHT + 2;
  canvas.style.height = `${height}px`;
  canvas.width = Math.round(width * devicePixelRatio);
  canvas.height = Math.round(height * devicePixelRatio);
  const pen = canvas.getContext("2d");
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.font = FONT;
  pen.textBaseline = "middle";
  const style = getComputedStyle(canvas);
  const ink = (name) => style.getPropertyValue(`--${name}`);

  scene.left = Math.ceil(Math.max(40, ...scene.rows.map((row) => pen.measureText(row.track.label).width))) + 16;
  scene.width = Math.max(1, width - scene.left);
  scene.rows.forEach((row, at) => {
    if (row.depth > 0) return;
    pen.fillStyle = ink("rule");
    pen.fillRect(0, AXIS_HEIGHT + at * ROW_HEIGHT, width, 1);
    pen.fillStyle = ink("text");
    pen.fillText(row.track.label, 8, AXIS_HEIGHT + (at + 0.5) * ROW_HEIGHT + 1);
  });
  pen.translate(scene.left, 0);
  pen.rect(0, 0, scene.width, height);
  pen.clip();
  paintAxis(pen, scene, height, ink);
  const { scrollTop, clientHeight } = canvas.parentElement;
  scene.rows.forEach((row, at) => {
    const top = AXIS_HEIGHT + at * ROW_HEIGHT + 3;
    if (top + ROW_HEIGHT > scrollTop && top < scrollTop + clientHeight) paintRow(pen, scene, row, top, ink);
  });
}

function paintAxis(pen, { from, to, width }, height, ink) {
  const least = Math.max(1, ((to - from) * 130) / width);
  const power = 10 ** Math.floor(Math.log10(least));
  const interval = [1, 2, 5, 10].map((times) => times * power).find((ns) => ns >= least);
  const decimals = Math.max(0, 9 - Math.floor(Math.log10(interval)));
  for (let tick = Math.ceil(from / interval); tick * interval < to; tick++) {
    const x = Math.round(((tick * interval - from) * width) / (to - from));
    pen.fillStyle = ink("rule");
    pen.fillRect(x, 4, 1, height);
    pen.fillStyle = ink("faint");
    pen.fillText(elapsed(tick * interval, decimals), x + 4, AXIS_HEIGHT / 2);
  }
}

function paintRow(pen, scene, row, top, ink) {
  const { bars, from, to, width, colours } = scene;
  const nsPerPixel = (to - from) / width;
  const height = ROW_HEIGHT - 5;
  const xOf = (ns) => (ns - from) / nsPerPixel;
  const isLaunches = row.track.kind === "kernels" || row.track.kind === "untimed";
  const colour = (name) => (colours[name] ??= colourOf(bars.text[name]));
  const fill = (bar) => (row.track.kind === "calls" ? "#aab4c0" : colour(bars.name[bar]));

  for (let at = Math.max(0, after(row.starts, from) - 1); row.starts[at] < to; ) {
    const bar = row.bars[at];
    const x = xOf(row.starts[at]);
    const wide = bars.length[bar] / nsPerPixel;
    let next = at + 1;
    if (wide < 1) {
      next = after(row.starts, from + (Math.floor(x) + 1) * nsPerPixel, next);
      // The last bar to start in this pixel may reach far beyond it.
      if (next > at + 1 && bars.length[row.bars[next - 1]] >= nsPerPixel) next--;
    }
    const dimmed = isLaunches && row.matches && row.matches[next] === row.matches[at];
    if (wide < 1) {
      const busy = Math.min(1, (row.filled[next] - row.filled[at]) / nsPerPixel);
      // The bar at the middle of the pixel's busy time is likely a long one.
      const middle = after(row.filled, (row.filled[at] + row.filled[next]) / 2, at) - 1;
      const found = row.matches && !dimmed ? after(row.matches, row.matches[at], at) - 1 : Math.min(middle, next - 1);
      pen.globalAlpha = dimmed ? DIMMED : row.matches ? 1 : 0.4 + 0.6 * busy;
      pen.fillStyle = fill(row.bars[found]);
      pen.fillRect(Math.floor(x), top, 1, height);
    } else {
      const left = Math.max(x, -1);
      const shown = Math.min(x + wide, width + 1) - left;
      pen.globalAlpha = dimmed ? DIMMED : 1;
      pen.fillStyle = fill(bar);
      if (shown > 0) pen.fillRect(left, top, Math.max(1, shown - 0.5), height);
      if (shown > 30 && !dimmed) paintLabel(pen, bars.text[bars.name[bar]], left + 3, top + height / 2, shown - 6);
    }
    at = next;
  }
  pen.globalAlpha = 1;
  if (scene.chosen?.row === row) {
    const { bar } = scene.chosen;
    const start = row.track.offset_ns + bars.start[bar];
    const left = Math.max(xOf(start), -4);
    const right = Math.min(xOf(start + bars.length[bar]), width + 4);
    pen.strokeStyle = ink("text");
    pen.lineWidth = 2;
    if (right >= left) pen.strokeRect(left, top - 1, Math.max(1, right - left), height + 2);
  }
}

function paintLabel(pen, text, x, y, room) {
  const width = pen.measureText(text).width;
  pen.fillStyle = "#14171c";
  pen.fillText(width <= room ? text : `${text.slice(0, Math.max(1, Math.floor((text.length * room) / width) - 2))}…`, x, y + 1, room);
}
