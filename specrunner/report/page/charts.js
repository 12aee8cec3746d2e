// The charts of one case.

function label(x, y, anchor, text, attributes = {}) {
  return svg("text", { x, y, "text-anchor": anchor, "dominant-baseline": "middle", ...attributes }, text);
}

/** Where a gradient is wrong. `cells` holds rows of numbers from 0, which is right, to 1. */
function heatMap({ variable, output, row_label, column_label, cells }) {
  const [rows, columns] = [cells.length, cells[0].length];
  const [left, width] = [20, Math.min(400, columns * 40)];
  const height = Math.min(190, Math.max(28, (rows * width) / columns));
  const [cellWidth, cellHeight] = [width / columns, height / rows];
  const marks = cells.map((row, y) =>
    row.map((error, x) => {
      if (error === 0) return null;
      const place = { x: left + x * cellWidth, y: 1 + y * cellHeight, width: cellWidth, height: cellHeight };
      // The floor keeps a slight error from looking like none.
      return svg("rect", { ...place, class: "cell", opacity: 0.15 + 0.85 * (error ?? 1) });
    }),
  );
  const title = `Where the gradient of ${output} for ${variable} is wrong`;
  const hasRoomBeside = height >= 7 * row_label.length;
  return html(
    "figure",
    { class: "heat-map" },
    html("h4", {}, title),
    svg(
      "svg",
      { viewBox: `0 0 422 ${height + 22}`, role: "img", "aria-label": title },
      svg("rect", { class: "ground", x: left, y: 1, width, height }),
      marks,
      label(
        left,
        height + 13,
        "start",
        `${column_label} →${hasRoomBeside || rows < 2 ? "" : `, ${row_label} ↓`}`,
      ),
      hasRoomBeside && label(-1, 9, "end", `← ${row_label}`, { transform: "rotate(-90)" }),
    ),
    html("figcaption", {}, "right", html("span", { class: "ramp" }), "most wrong"),
  );
}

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
      ...(hasBroken ? [["not finite", top]] : []),
    ],
  };
}

/** Each rank's distance from the single run, by step. */
function distancePlot(ranks) {
  const [left, right, top, bottom] = [58, 410, 8, 170];
  const steps = Math.max(...ranks.map((distances) => distances.length));
  const x = (index) => left + 8 + (steps > 1 ? index / (steps - 1) : 0.5) * (right - left - 16);
  const axis = distanceAxis(ranks.flat(), top, bottom);
  const colour = (rank) =>
    `color: light-dark(oklch(55% 0.17 ${255 + rank * 137}), oklch(76% 0.14 ${255 + rank * 137}))`;
  const series = ranks.map((distances, rank) => {
    if (!distances.length) return null;
    const points = distances.map((distance, index) => [x(index), axis.at(distance)]);
    const dot = ([cx, cy], index) =>
      svg(
        "circle",
        { cx, cy, r: 3 },
        svg("title", {}, `rank ${rank}, step ${index + 1}: ${distances[index] ?? "not finite"}`),
      );
    // Ranks often lie on one line. Dashes let those below show through.
    const line = svg("path", {
      d: `M${points.join("L")}`,
      "stroke-dasharray": rank ? `5 ${3 + 2 * rank}` : "none",
    });
    return svg("g", { style: colour(rank) }, line, steps <= 40 && points.map(dot));
  });
  const stride = Math.ceil(steps / 10);
  const stepTicks = Array.from({ length: Math.ceil(steps / stride) }, (_, n) => n * stride);
  const title = "Distance from the single run";
  return html(
    "figure",
    { class: "distances" },
    html("h4", {}, title),
    svg(
      "svg",
      { viewBox: "0 0 422 196", role: "img", "aria-label": title },
      axis.ticks.map(([text, y]) => [
        svg("line", { x1: left, x2: right, y1: y, y2: y }),
        label(left - 6, y, "end", text),
      ]),
      label(left - 6, bottom + 17, "end", "step"),
      stepTicks.map((index) => label(x(index), bottom + 17, "middle", `${index + 1}`)),
      series,
    ),
    html(
      "figcaption",
      {},
      ranks.map((_, rank) =>
        html("span", {}, html("span", { class: "swatch", style: colour(rank) }), `rank ${rank}`),
      ),
    ),
  );
}
