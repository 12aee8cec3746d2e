// Work on each device. All bars of one outcome are one path, so that 10,000 cases cost a few elements.

const MOST_LANES = 32;
const TRACK_UNITS = 1000;

/** Cases that overlap in time go in different lanes. */
function intoLanes(cases) {
  const lanes = [];
  const end = (lane) => lane.at(-1).start + lane.at(-1).seconds;
  for (const each of cases.toSorted((a, b) => a.start - b.start)) {
    const free = lanes.find((lane) => end(lane) <= each.start + 1e-4);
    if (free) free.push(each);
    else if (lanes.length < MOST_LANES) lanes.push([each]);
    else lanes.reduce((a, b) => (end(a) <= end(b) ? a : b)).push(each);
  }
  return lanes;
}

function track(device, cases, from, span, onPick) {
  const lanes = intoLanes(cases);
  const x = (seconds) => ((seconds - from) / span) * TRACK_UNITS;
  // Trouble is drawn last, so that passes never hide it.
  const bars = new Map(
    ["skipped", "passed", "known failure", "flaky", "error", "failed"].map((key) => [key, ""]),
  );
  lanes.forEach((lane, y) => {
    for (const each of lane) {
      const [left, right] = [x(each.start), x(each.start + each.seconds)];
      const bar = `M${left.toFixed(2)} ${y + 0.12}H${Math.max(left + 0.01, right - 1).toFixed(2)}v.76H${left.toFixed(2)}z`;
      bars.set(each.outcome, (bars.get(each.outcome) ?? "") + bar);
    }
  });
  const tooltip = svg("title", {});
  const chart = svg(
    "svg",
    {
      viewBox: `0 0 ${TRACK_UNITS} ${lanes.length}`,
      preserveAspectRatio: "none",
      height: lanes.length * (lanes.length > 8 ? 8 : 18),
      role: "img",
      "aria-label": `${cases.length} cases on ${device}`,
    },
    tooltip,
    [...bars].map(([outcome, d]) => d && svg("path", { d, "data-outcome": outcome })),
  );

  function nearest(event) {
    const box = chart.getBoundingClientRect();
    const seconds = from + ((event.clientX - box.left) / box.width) * span;
    const lane = lanes[Math.floor(((event.clientY - box.top) / box.height) * lanes.length)] ?? lanes[0];
    const gap = (each) => Math.max(each.start - seconds, seconds - each.start - each.seconds);
    return lane.reduce((a, b) => (gap(a) <= gap(b) ? a : b));
  }
  chart.addEventListener("click", (event) => onPick(nearest(event)));
  chart.addEventListener("pointermove", (event) => {
    const each = nearest(event);
    tooltip.textContent = `${each.id}\n${each.outcome} in ${each.took}`;
  });
  return [html("strong", {}, device), chart];
}

function drawTimeline(cases, onPick) {
  const ran = cases.filter((each) => each.ranOn);
  if (!ran.length) return;
  const from = ran.reduce((least, each) => Math.min(least, each.start), 0);
  const span = ran.reduce((most, each) => Math.max(most, each.start + each.seconds - from), 0.001);
  const devices = [...new Set(ran.flatMap((each) => each.ranOn))].sort((a, b) =>
    a.localeCompare(b, "en", { numeric: true }),
  );
  const tracks = devices.map((device) =>
    track(
      device,
      ran.filter((each) => each.ranOn.includes(device)),
      from,
      span,
      onPick,
    ),
  );
  const ticks = [0, 1, 2, 3, 4].map((quarter) =>
    html("span", {}, `${Number(((span * quarter) / 4).toPrecision(3))} s`),
  );
  filled(byId("tracks"), {}, [tracks, html("div", { class: "ticks" }, ticks)]);
  byId("timeline").hidden = false;
}
