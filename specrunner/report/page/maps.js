// Where a tensor is wrong. A cell stands for a block of entries, and is dark when one of them is wrong.

const MAP_WIDTH = 440;
const CHARACTER = 6.2;

/** As many of a map's labels as fit along an axis, each with its cell's number. */
function spacedLabels(starts, cellSize, room) {
  const stride = Math.ceil(room / cellSize);
  return starts.map((text, n) => [String(text), n]).filter(([, n]) => n % stride === 0);
}

const longest = (texts) => Math.max(0, ...texts.map((text) => String(text).length));

/** The grid of a map with its axes. `box(row, column)` is where a cell lies. */
function mapFrame({ cells, row_starts = [], column_starts = [] }) {
  const [rows, columns] = [cells.length, cells[0].length];
  const left = 8 + CHARACTER * longest(row_starts);
  const cellWidth = Math.min(36, (MAP_WIDTH - left - 8) / columns);
  const cellHeight = rows === 1 ? 28 : Math.min(Math.max(cellWidth, 10), 28, 224 / rows);
  const box = (row, column) => ({
    x: left + column * cellWidth,
    y: 18 + row * cellHeight,
    width: cellWidth,
    height: cellHeight,
  });
  const labelWidth = CHARACTER * longest(column_starts);
  const marks = cells.map((row, y) =>
    row.map(({ error }, x) => {
      if (error === null) return svg("rect", { ...box(y, x), class: "unknown" });
      // The floor keeps a slight error from looking like none.
      return error > 0 && svg("rect", { ...box(y, x), class: "cell", opacity: 0.4 + 0.6 * error });
    }),
  );
  const chart = svg(
    "svg",
    { viewBox: `0 0 ${MAP_WIDTH} ${22 + rows * cellHeight}` },
    svg("rect", { ...box(0, 0), width: columns * cellWidth, height: rows * cellHeight, class: "ground" }),
    marks,
    spacedLabels(row_starts, cellHeight, 14).map(([text, n]) =>
      label(left - 5, box(n, 0).y + cellHeight / 2, "end", text, { class: "row-label" }),
    ),
    spacedLabels(column_starts, cellWidth, labelWidth + 12)
      .filter(([, n]) => box(0, n).x + labelWidth <= MAP_WIDTH)
      .map(([text, n]) =>
        labelWidth < cellWidth
          ? label(box(0, n).x + cellWidth / 2, 9, "middle", text, { class: "column-label" })
          : label(box(0, n).x, 9, "start", text, { class: "column-label" }),
      ),
  );
  return { chart, box, rows, columns };
}

const legend = (...parts) => html("figcaption", {}, parts.filter(Boolean).map((part) => html("span", {}, part)));

const axesInWords = ({ row_label, column_label, cells }) =>
  [cells.length > 1 && row_label && `↓ ${row_label}`, column_label && `→ ${column_label}`].filter(Boolean).join("   ");

function errorMap(map) {
  const { chart, box, rows, columns } = mapFrame(map.shape.length > 1 ? map : { ...map, row_starts: [] });
  const readout = html("p", { class: "readout", "aria-live": "polite" });
  const cursor = svg("rect", { class: "cursor" });
  const worst = box(...map.worst);
  const [cx, cy] = [worst.x + worst.width / 2, worst.y + worst.height / 2];
  let at = map.worst;

  function pointAt(row, column) {
    const within = (value, count) => Math.max(0, Math.min(count - 1, Math.floor(value)));
    at = [within(row, rows), within(column, columns)];
    const { error, index, actual, expected } = map.cells[at[0]][at[1]];
    const isWorst = String(at) === String(map.worst);
    const entry = Array.isArray(index) ? (index.length ? `[${index.join(", ")}]` : "") : (index ?? "");
    const state = isWorst ? "Worst" : error === null ? "Not measured" : error === 0 ? "Right" : "Wrong";
    const values = actual != null && ` is ${actual} by ${map.actual_label}, and ${expected} by ${map.expected_label}.`;
    readout.replaceChildren();
    filled(readout, {}, [html("strong", {}, state), " ", html("code", {}, map.name + entry), values]);
    filled(cursor, box(...at), []);
  }

  const title = `Where ${map.name} is wrong`;
  filled(chart, { tabindex: 0, role: "application", "aria-label": `${title}. Arrow keys move from cell to cell.` }, [
    svg("circle", { class: "worst", cx, cy, r: 7 }),
    cursor,
  ]);
  chart.addEventListener("pointermove", (event) => {
    const { x, y } = new DOMPoint(event.clientX, event.clientY).matrixTransform(chart.getScreenCTM().inverse());
    const first = box(0, 0);
    pointAt((y - first.y) / first.height, (x - first.x) / first.width);
  });
  chart.addEventListener("pointerleave", () => pointAt(...map.worst));
  chart.addEventListener("keydown", (event) => {
    const move = { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] }[event.key];
    if (!move || event.altKey) return;
    event.preventDefault();
    pointAt(at[0] + move[0], at[1] + move[1]);
  });
  pointAt(...map.worst);

  const isPooled = map.shape.reduce((a, b) => a * b, 1) > rows * columns;
  return html(
    "figure",
    { class: "heat-map" },
    html("h4", {}, title, html("span", { class: "muted" }, ` · shape [${map.shape.join(", ")}]`)),
    chart,
    readout,
    legend(
      axesInWords(map),
      [html("span", { class: "key ground" }), "right"],
      [html("span", { class: "key ramp" }), "wrong"],
      [html("span", { class: "key ring" }), "worst"],
      chart.querySelector(".unknown") && [html("span", { class: "key unknown" }), "not measured"],
      isPooled && "A cell is a block of entries.",
    ),
    map.note && html("p", { class: "muted small" }, map.note),
  );
}

/** What earlier releases drew for a gradient: a random projection of its error. */
function projectionMap({ variable, output, cells, ...labels }) {
  const map = { ...labels, cells: cells.map((row) => row.map((error) => ({ error }))) };
  const title = `A random projection of the error in the gradient of ${output} for ${variable}`;
  return html(
    "figure",
    { class: "heat-map" },
    html("h4", {}, title),
    filled(mapFrame(map).chart, { role: "img", "aria-label": title }, []),
    legend(axesInWords(map), "A dark cell is wrong, and a blank one may be too."),
  );
}
