// The charts of one case, other than its maps.

/** A logarithmic axis from `top` to `bottom`, with a row below it for zero and one above for what is not finite. */
function distanceAxis(distances, top, bottom) {
  const exponents = distances.filter((distance) => distance > 0).map(Math.log10);
  const low = Math.floor(exponents.reduce((a, b) => Math.min(a, b), exponents[0] ?? -16));
  const highest = exponents.reduce((a, b) => Math.max(a, b), low);
  const stride = Math.max(1, Math.ceil((highest - low) / 5));
  const intervals = Math.max(1, Math.ceil((highest - low) / stride));
  const [hasZero, hasBroken] = [distances.includes(0), distances.includes(null)];
  const [logTop, logBottom] = [top + (hasBroken ? 22 : 0), bottom - (hasZero ? 22 : 0)];
  const atExponent = (exponent) =>
    logBottom - ((exponent - low) / (stride * intervals)) * (logBottom - logTop);
  const ticks = Array.from({ length: intervals + 1 }, (_, n) => low + n * stride);
  return {
    at: (distance) => (distance === null ? top : distance > 0 ? atExponent(Math.log10(distance)) : bottom),
    ticks: [
      ...ticks.map((exponent) => [exponent ? `1e${exponent}` : "1", atExponent(exponent)]),
      ...(hasZero ? [["0", bottom]] : []),
      ...(hasBroken ? [["no value", top]] : []),
    ],
  };
}


const brief = (number) => (number === null ? "not finite" : number && number.toExponential(1)) || "0";

/** How far each rank is from what it is compared with, by step. `ranks` holds a list for each rank. */
function distancePlot({ title, ranks, bounds = [], step: badStep }) {
  const [left, right, top, bottom] = [58, 428, 22, 184];
  // Null is a distance that is not finite, or was not measured. Before the first bad step it is the latter.
  const measured = (distances) =>
    distances.map((distance, index) => [distance, index]).filter(([distance, index]) => distance !== null || !(index + 1 < badStep));
  const series = Object.entries(ranks);
  const steps = Math.max(badStep ?? 1, ...series.map(([, distances]) => distances.length));
  const x = (index) => left + 8 + (steps > 1 ? index / (steps - 1) : 0.5) * (right - left - 16);
  const limits = bounds.map((bound, index) => [bound, index]).filter(([bound]) => bound !== null);
  const axis = distanceAxis([...Object.values(ranks).flatMap(measured), ...limits].map(([value]) => value), top, bottom);
  const colour = (n) => `color: light-dark(oklch(55% 0.17 ${255 + n * 137}), oklch(76% 0.14 ${255 + n * 137}))`;
  const lines = series.map(([rank, distances], n) => {
    const points = measured(distances).map(([distance, index]) => [x(index), axis.at(distance), index]);
    if (!points.length) return null;
    const dot = ([cx, cy, index]) => {
      const bound = bounds[index] == null ? "" : `, and the bound is ${brief(bounds[index])}`;
      const words = `rank ${rank}, step ${index + 1}: ${distances[index] === null ? "not finite, or not measured" : brief(distances[index])}${bound}`;
      return svg("circle", { cx, cy, r: Math.max(2, 4 - n) }, svg("title", {}, words));
    };
    // Ranks often lie on one line. Dashes let those below show through.
    const line = svg("path", { d: `M${points.map((point) => point.slice(0, 2)).join("L")}`, "stroke-dasharray": n ? `5 ${3 + 2 * n}` : "none" });
    return svg("g", { style: colour(n) }, line, steps <= 40 && points.map(dot));
  });
  const boundPoints = limits.flatMap(([bound, index], n) => {
    const y = axis.at(bound);
    return [!n && [left, y], [x(index), y], n === limits.length - 1 && [right, y]].filter(Boolean);
  });
  const badX = badStep >= 1 && x(badStep - 1);
  const stride = Math.ceil(steps / 10);
  const stepTicks = Array.from({ length: Math.ceil(steps / stride) }, (_, n) => n * stride);
  return html(
    "figure",
    { class: "distances" },
    html("h4", {}, prose(title)),
    svg(
      "svg",
      { viewBox: "0 0 440 210", role: "img", "aria-label": title },
      axis.ticks.map(([text, y]) => [svg("line", { x1: left, x2: right, y1: y, y2: y }), label(left - 6, y, "end", text)]),
      label(left - 6, bottom + 17, "end", "step"),
      stepTicks.map((index) => label(x(index), bottom + 17, "middle", `${index + 1}`)),
      badX && [
        svg("line", { class: "bad-step", x1: badX, x2: badX, y1: top - 7, y2: bottom + 6 }),
        label(badX, 7, badX > 330 ? "end" : badX < 110 ? "start" : "middle", `first bad step: ${badStep}`, { class: "bad-step" }),
      ],
      limits.length && svg("path", { class: "bound", d: `M${boundPoints.join("L")}` }),
      lines,
    ),
    legend(
      ...series.map(([rank], n) => [html("span", { class: "swatch", style: colour(n) }), series.length > 1 ? `rank ${rank}` : "distance"]),
      limits.length && [html("span", { class: "swatch bound" }), "bound"],
      badStep === 0 && "They differed before the first step.",
    ),
  );
}

const LAYERS_AROUND_THE_FIRST = 5;

/** Each layer's error in the order in which the layers ran, around the first that differs. */
function layerTable({ direction, first, layers, unpaired }) {
  const at = Math.max(0, layers.findIndex(({ name }) => name === first));
  const row = ({ name, error, differs }, n) => {
    // Sixteen powers of ten, from float64's rounding to an error as large as the value.
    const share = error === null ? 1 : Math.max(0, Math.min(1, 1 + Math.log10(error) / 16));
    return html(
      "tr",
      {
        class: [name === first && "first", Math.abs(n - at) > LAYERS_AROUND_THE_FIRST && "far"].filter(Boolean).join(" "),
        "data-outcome": differs ? "failed" : "passed",
      },
      html("td", {}, html("span", { class: "mark", role: "img", "aria-label": differs ? "differs" : "agrees" })),
      html("th", { scope: "row" }, name || "(the whole module)"),
      html("td", { class: "bar" }, html("span", { style: `width: ${100 * share}%` })),
      html("td", {}, brief(error)),
    );
  };
  const table = html("table", { class: "layers" }, layers.map(row));
  const title = first === null ? `No paired layer differs in the ${direction}` : `The ${direction} first differs at \`${first || "the whole module"}\``;
  return html(
    "figure",
    {},
    html("h4", {}, prose(title)),
    table,
    table.querySelector(".far") && unfolder(table, `Show all ${layers.length} layers`),
    legend("Relative error, on a logarithmic scale.", unpaired && `${counted(unpaired, "layer")} had no partner.`),
  );
}

function inputImage({ name, data_uri }) {
  return html("figure", {}, html("h4", {}, name), html("img", { src: data_uri, alt: name }));
}
