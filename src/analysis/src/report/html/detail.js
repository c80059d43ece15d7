// Says what the chosen bar is.

function describe(bars, { row, at }) {
  const { kind, process, curve } = row.track;
  // The axis begins with the first process, and the other commands give each process's own clock.
  const moment = (ns) => elapsed(process.offset_ns + ns);
  const ownClock = (ns) => (process.offset_ns ? ` On the clock of ${process.name ?? "its process"} that is ${elapsed(ns)}.` : "");
  if (curve) {
    const time = curve.times[at] - process.offset_ns;
    const used = curve.of_tensors
      ? `${size(curve.used[at])} in tensors, of ${size(curve.reserved[at])} reserved`
      : `${size(curve.used[at])} in CUDA allocations`;
    const peak = time === curve.peak_ns && !curve.is_cut ? ", at its peak" : "";
    return detailLines([[`${row.label}${peak}`, used], ["Time", `From ${moment(time)}.${ownClock(time)}`]]);
  }
  const bar = row.bars[at];
  const text = (column) => bars.text[column[bar]];
  const [start, length, call, id, style] = ["start", "length", "call", "id", "style"].map((column) => bars[column][bar]);
  const origin = describeOrigin(bars, bar);
  const wait = start >= call ? `, ${duration(start - call)} after its call began` : "";
  const ran = `Ran ${duration(length)} from ${moment(start)}${wait}.`;
  const took = bars.host[bar] ? ` The call took ${duration(bars.host[bar])}.` : "";
  if (id) {
    const whole = element("code", {}, element("b", {}, `#${id} ${text(bars.name)}`), `${text(bars.shape)}(${text(bars.args)})`);
    const untimed = style === Style.spread ? "No GPU time, so a graph's kernels are spread over its call, in order." : "No GPU time.";
    const launched = `Launched at ${moment(call)} by ${text(bars.context)}.${ownClock(call)}${took}`;
    return detailLines([["Kernel", whole], ...origin, ["Time", `${kind === "kernels" ? ran : untimed} ${launched}`]]);
  }
  const heading = style === Style.copy ? "Copy" : style === Style.gap ? "Gap" : { calls: "Call", ranges: "Range", steps: "Step" }[kind];
  const what = element("code", {}, element("b", {}, text(bars.name)));
  const time =
    style === Style.copy ? `${ran} Called at ${moment(call)}.${ownClock(call)}${took}`
    : style === Style.open ? `${process.is_running ? "It had not returned when the page was made" : "It never returned"}. Called at ${moment(start)}.${ownClock(start)}`
    : `${length ? `${duration(length)} from` : "At"} ${moment(start)}.${ownClock(start)}`;
  return detailLines([[heading, what, ` ${text(bars.context)}`], ...origin, ["Time", time]]);
}

// The first line of each text is the nearest to the call (see origins.rs).
function describeOrigin(bars, bar) {
  const entry = (heading, column, around) => {
    if (!column[bar]) return [];
    const [first, ...others] = bars.text[column[bar] - 1].split("\t");
    return [[heading, element("code", {}, element("b", {}, first), ...others.map((line) => element("span", { className: "around" }, around + line)))]];
  };
  return [...entry("Operator", bars.operators, " in "), ...entry("Call site", bars.site, ", ")];
}

const detailLines = (entries) => entries.flatMap(([heading, ...parts]) => [element("dt", {}, heading), element("dd", {}, ...parts)]);
