// Zooming, panning, and showing what a bar is.

const NARROWEST_NS = 100;
const REACH_PIXELS = 4;

// Dims the launches whose names `isWanted` refuses; null dims none. Set once the bars are there.
let highlight = () => {};

async function startTimeline() {
  const canvas = document.getElementById("timeline");
  const detail = document.getElementById("detail");
  const bars = await unpackBars(data.timeline);
  const rows = arrangeRows(bars, data.timeline.tracks);
  if (!rows.length) {
    canvas.parentElement.hidden = true;
    detail.textContent = "There is no launch to draw.";
    return;
  }
  const first = Math.min(...rows.map((row) => row.starts[0]));
  const last = Math.max(first + NARROWEST_NS, ...rows.map((row) => row.end));
  const scene = { bars, rows, colours: [], from: first, to: last, chosen: null };

  let isQueued = false;
  function repaint() {
    if (!isQueued) requestAnimationFrame(() => ((isQueued = false), paint(canvas, scene)));
    isQueued = true;
  }

  function show(from, to) {
    const margin = (last - first) / 100;
    const span = Math.min(Math.max(to - from, NARROWEST_NS), last - first + 2 * margin);
    scene.from = Math.min(Math.max(from, first - margin), last + margin - span);
    scene.to = scene.from + span;
    Object.assign(canvas.dataset, { from: scene.from, to: scene.to });
    repaint();
  }

  const pixels = (count) => (count * (scene.to - scene.from)) / scene.width;
  const timeAt = (event) => scene.from + pixels(event.offsetX - scene.left);
  const pan = (count) => show(scene.from + pixels(count), scene.to + pixels(count));
  function zoom(factor, about = (scene.from + scene.to) / 2) {
    const allowed = Math.max(factor, NARROWEST_NS / (scene.to - scene.from));
    show(about - (about - scene.from) * allowed, about + (scene.to - about) * allowed);
  }

  // The bar under the pointer, or else the nearest within reach.
  function barAt(event) {
    const row = rows[Math.floor((event.offsetY - AXIS_HEIGHT) / ROW_HEIGHT)];
    if (!row || event.offsetX < scene.left) return null;
    const time = timeAt(event);
    const next = after(row.starts, time);
    const before = next > 0 ? time - row.starts[next - 1] - bars.length[row.bars[next - 1]] : Infinity;
    const ahead = (row.starts[next] ?? Infinity) - time;
    if (Math.min(before, ahead) > pixels(REACH_PIXELS)) return null;
    return { row, bar: row.bars[before <= ahead ? next - 1 : next] };
  }

  function choose(chosen) {
    scene.chosen = chosen;
    detail.replaceChildren(...(chosen ? describe(bars, chosen) : ["Click a bar to see what it is."]));
    repaint();
  }

  let drag = null;
  canvas.addEventListener("pointerdown", (event) => {
    drag = { start: event.clientX, last: event.clientX, moved: false };
    canvas.setPointerCapture(event.pointerId);
  });
  canvas.addEventListener("pointermove", (event) => {
    if (!drag) {
      const found = barAt(event);
      canvas.title = found ? `${bars.text[bars.name[found.bar]]} (${duration(bars.length[found.bar])})` : "";
    } else if ((drag.moved ||= Math.abs(event.clientX - drag.start) > 3)) {
      pan(drag.last - event.clientX);
      drag.last = event.clientX;
    }
  });
  canvas.addEventListener("pointerup", (event) => {
    if (drag && !drag.moved) choose(barAt(event));
    drag = null;
  });
  canvas.addEventListener("pointercancel", () => (drag = null));
  canvas.addEventListener("wheel", (event) => {
    // Over the tracks' names, the wheel scrolls as usual.
    if (event.offsetX < scene.left) return;
    event.preventDefault();
    const scale = event.deltaMode === WheelEvent.DOM_DELTA_PIXEL ? 1 : 30;
    if (Math.abs(event.deltaX) > Math.abs(event.deltaY)) pan(event.deltaX * scale);
    else zoom(Math.exp((event.deltaY * scale) / 300), timeAt(event));
  }, { passive: false });
  const keys = {
    "+": () => zoom(0.5), "=": () => zoom(0.5), "-": () => zoom(2),
    ArrowLeft: () => pan(-100), ArrowRight: () => pan(100),
  };
  canvas.addEventListener("keydown", (event) => {
    if (!keys[event.key] || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    keys[event.key]();
  });
  canvas.parentElement.addEventListener("scroll", repaint);
  addEventListener("resize", repaint);
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", repaint);

  highlight = (isWanted) => {
    const wanted = [];
    for (const row of rows) {
      // How many bars match, up to each.
      row.matches = isWanted && new Uint32Array(row.bars.length + 1);
      if (!isWanted) continue;
      row.bars.forEach((bar, at) => {
        const name = bars.name[bar];
        row.matches[at + 1] = row.matches[at] + (wanted[name] ??= isWanted(bars.text[name]));
      });
    }
    repaint();
  };

  const views = data.timeline.views.flatMap(({ label, process, id, before_ns, after_ns }) => {
    const trackOf = (bar) => data.timeline.tracks[bars.track[bar]];
    const bar = bars.id.findIndex((own, bar) => own === id && trackOf(bar).process === process);
    if (bar < 0) return [];
    const start = trackOf(bar).offset_ns + bars.start[bar];
    const margin = (before_ns + after_ns) / 50;
    return [{ label, go: () => show(start - before_ns - margin, start + after_ns + margin) }];
  });
  const whole = { label: "Everything", go: () => show(-Infinity, Infinity) };
  const buttons = [whole, ...views].map(({ label, go }) => element("button", { onclick: go }, label));
  document.getElementById("views").append(...buttons);
  (views.find(({ label }) => label === "One step") ?? whole).go();
  choose(null);
  paint(canvas, scene);
}

function describe(bars, { row, bar }) {
  const text = (column) => bars.text[column[bar]];
  const [start, length, id] = [bars.start[bar], bars.length[bar], bars.id[bar]];
  const lines = (...lines) => lines.map((line) => element("div", {}, line));
  if (row.track.kind === "calls" || row.track.kind === "ranges") {
    return lines(element("code", {}, text(bars.name)), `${duration(length)} from ${elapsed(start)}. ${text(bars.context)}.`);
  }
  const call = element("code", {}, element("b", {}, `#${id} ${text(bars.name)}`), `${text(bars.shape)}(${text(bars.args)})`);
  const wait = start >= bars.call[bar] ? `, ${duration(start - bars.call[bar])} after its call began` : "";
  const ran = row.track.kind === "kernels" ? `Ran ${duration(length)} from ${elapsed(start)}${wait}.` : "No GPU time.";
  const took = bars.host[bar] ? ` The call took ${duration(bars.host[bar])}.` : "";
  return lines(call, `${ran} Launched at ${elapsed(bars.call[bar])} by ${text(bars.context)}.${took}`);
}

startTimeline()
  .catch((error) => (document.getElementById("detail").textContent = `This browser cannot show the timeline: ${error}`))
  .finally(() => (document.body.dataset.ready = true));
