// Zooming, panning, and choosing a bar.

const NARROWEST_NS = 100;
const REACH_PIXELS = 4;
// A bar that is gone to is zoomed until it is this wide.
const REVEALED_PIXELS = 3;

// Resolves to null where there is nothing to draw.
async function startTimeline() {
  const [canvas, tracks] = [byId("timeline"), byId("tracks")];
  const [bars, curves] = await Promise.all([unpackBars(), unpackCurves()]);
  const rows = arrangeRows(bars, curves);
  if (!rows.length) return null;
  byId("extent").style.height = `${rows.at(-1).top + rows.at(-1).height + 2}px`;
  const first = Math.min(...rows.map((row) => row.starts[0]));
  const last = Math.max(first + NARROWEST_NS, ...rows.map((row) => row.end));
  const scene = { bars, rows, colours: [], from: first, to: last, last, chosen: null };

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
  const isInView = (spot) => startOf(spot) + lengthOf(spot) >= scene.from && startOf(spot) <= scene.to;
  function zoom(factor, about) {
    about ??= scene.chosen && isInView(scene.chosen) ? Math.max(startOf(scene.chosen), scene.from) : (scene.from + scene.to) / 2;
    const allowed = Math.max(factor, NARROWEST_NS / (scene.to - scene.from));
    show(about - (about - scene.from) * allowed, about + (scene.to - about) * allowed);
  }

  // Within reach of the pointer, a marked bar comes first and then one that failed, as in the painting.
  function spotAt(event) {
    const y = event.offsetY + tracks.scrollTop;
    const row = rows.find((row) => y >= row.top && y < row.top + row.height);
    if (!row || event.offsetX < scene.left || event.offsetY < AXIS_HEIGHT) return null;
    const time = timeAt(event);
    if (row.track.curve) return [{ row, at: after(row.starts, time) - 1 }].find(({ at }) => at >= 0) ?? null;
    const spots = [row.matches ?? [], row.alarms, null].map((wanted) => nearest(row, time, wanted));
    return spots.find(({ distance }) => distance <= pixels(REACH_PIXELS)) ?? null;
  }

  function choose(spot) {
    scene.chosen = spot;
    if (spot) byId("detail").replaceChildren(...describe(bars, spot));
    else sayInDetail("Click a bar to see what it is.");
    marks.tell();
    repaint();
  }

  // Chooses a bar and brings it into view, with `span` around it if that is given.
  function reveal(spot, span) {
    const [start, length] = [startOf(spot), lengthOf(spot)];
    const wide = span ?? Math.min(scene.to - scene.from, length ? (length * scene.width) / REVEALED_PIXELS : Infinity);
    const middle = start + Math.min(length, wide / 2) / 2;
    if (wide !== scene.to - scene.from || start < scene.from || start > scene.to - pixels(20)) show(middle - wide / 2, middle + wide / 2);
    const { top, height } = spot.row;
    tracks.scrollTop = Math.min(Math.max(tracks.scrollTop, top + height + 2 - tracks.clientHeight), top - AXIS_HEIGHT);
    choose(spot);
  }

  // Along the chosen bar's row, or to the nearest bar of another row.
  function move(along, down) {
    const { chosen } = scene;
    if (!chosen) return reveal(nearest(rows.find(holdsLaunches) ?? rows[0], (scene.from + scene.to) / 2));
    const row = rows[rows.indexOf(chosen.row) + down];
    const spot = row && (down ? nearest(row, startOf(chosen)) : { row, at: chosen.at + along });
    if (spot && startOf(spot) !== undefined) reveal(spot, isInView(spot) ? undefined : scene.to - scene.from);
  }

  let drag = null;
  canvas.addEventListener("pointerdown", (event) => {
    drag = { start: event.clientX, last: event.clientX, moved: false };
    canvas.setPointerCapture(event.pointerId);
  });
  canvas.addEventListener("pointermove", (event) => {
    if (!drag) {
      const spot = spotAt(event);
      const bar = spot?.row.bars[spot.at];
      const length = bar !== undefined && [Style.plain, Style.copy, Style.gap].includes(bars.style[bar]) ? ` (${duration(bars.length[bar])})` : "";
      canvas.title = !spot ? "" : bar === undefined ? size(spot.row.track.curve.used[spot.at]) : titleOf(bars, spot.row, bar) + length;
    } else if ((drag.moved ||= Math.abs(event.clientX - drag.start) > 3)) {
      pan(drag.last - event.clientX);
      drag.last = event.clientX;
    }
  });
  canvas.addEventListener("pointerup", (event) => {
    if (drag && !drag.moved) choose(spotAt(event));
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
  onKeys(canvas, {
    ArrowLeft: () => pan(-100), ArrowRight: () => pan(100), ArrowUp: () => move(0, -1), ArrowDown: () => move(0, 1),
  });
  onKeys(document, {
    "+": () => zoom(0.5), "=": () => zoom(0.5), "-": () => zoom(2),
    "[": () => move(-1, 0), "]": () => move(1, 0),
    n: () => marks.step(1), p: () => marks.step(-1), N: () => marks.step(-1),
    "/": () => byId("search").focus(),
  });
  tracks.addEventListener("scroll", repaint);
  new ResizeObserver(repaint).observe(tracks);
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", repaint);

  const marks = startMarks({ scene, reveal, repaint });
  paint(canvas, scene);
  choose(null);
  return { scene, show, choose, reveal, ...marks };
}

function onKeys(target, actions) {
  target.addEventListener("keydown", (event) => {
    const isShortcut = event.metaKey || ((event.ctrlKey || event.altKey) && !event.getModifierState("AltGraph"));
    if (!actions[event.key] || isShortcut || event.target instanceof HTMLInputElement) return;
    event.preventDefault();
    actions[event.key]();
  });
}

const sayInDetail = (text) => byId("detail").replaceChildren(element("dd", { className: "alone" }, text));
