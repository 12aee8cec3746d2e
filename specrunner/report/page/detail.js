// The selected case, beside its spec.

const SPEC_LINES_AT_FIRST = 40;

const titled = (title, ...children) => html("section", {}, html("h4", {}, title), children);

function copyButton(words, text, element) {
  const button = html("button", { type: "button", class: "small copy" }, words);
  button.addEventListener("click", async () => {
    try {
      await navigator.clipboard.writeText(text());
      button.textContent = "Copied";
    } catch {
      // A page served over plain HTTP has no clipboard.
      if (element) getSelection().selectAllChildren(element);
      button.textContent = element ? "Selected" : "Copy the address bar";
    }
  });
  return button;
}

/** The button stands above the text, where no length of text can push it out of sight. */
function copyable(kind, title, text) {
  const block = html("pre", { class: "code" }, text);
  const button = copyButton("Copy", () => text, block);
  return html("section", { class: kind }, html("div", { class: "title-bar" }, html("h4", {}, title), button), block);
}

function heading(each) {
  const time = each.took && [each.took, each.ranOn?.join(", ")].filter(Boolean).join(" on ");
  const tags = each.test.tags.map((tag) => `#${tag}`).join(" ");
  return html(
    "header",
    { "data-outcome": each.outcome },
    html(
      "div",
      { class: "title-bar" },
      html("h2", {}, html("span", { class: "badge" }, each.outcome), each.test.name),
      changeBadge(each),
      copyButton("Copy link", () => addressOf({ case: each.id })),
    ),
    html("p", { class: "muted" }, [each.check, each.variant, time, tags].filter(Boolean).join(" · ")),
  );
}

const changeBadge = (each) => each.change && html("span", { class: "change", "data-change": each.change }, each.change);

function pictures(each) {
  const drawings = [
    () => each.image && inputImage(each.image),
    () => each.layers?.layers.length && layerTable(each.layers),
    () => each.error_maps?.map(errorMap),
    () => each.projection && projectionMap(each.projection),
    () => each.divergence && distancePlot({ ...each.divergence, title: `Distance from the reference: ${each.divergence.quantity}` }),
    () =>
      each.distances?.some((rank) => rank.length) &&
      distancePlot({ ranks: each.distances, title: "Distance from the single run" }),
    () => each.picturesLeftOut && html("p", { class: "muted" }, "The page had no room for this case's pictures. Rerun it with --html."),
  ];
  return drawings.flatMap((draw) => {
    try {
      return draw() || [];
    } catch {
      return []; // A plugin may keep data of its own under one of these keys.
    }
  });
}

function findings(each) {
  const paragraph = (text) =>
    text.includes("\n") ? html("pre", { class: "code" }, text) : html("pre", {}, prose(text));
  return [
    each.remarks?.map(paragraph),
    each.attempts && titled("Earlier attempts", each.attempts.map(paragraph)),
    each.alike && html("p", { class: "muted" }, each.alike),
    copyable("command", "Rerun", each.rerun),
  ].filter(Boolean);
}

function evidence(each) {
  const sweep = document.querySelectorAll(".sweeps .sweep")[each.sweep];
  return [
    each.shrunkTest && copyable("shrunk", "This test fails without a search. Paste it under tests.", each.shrunkTest),
    sweep && titled("Across this test's cases", sweep.cloneNode(true)),
    ...pictures(each),
  ].filter(Boolean);
}

function spec(each) {
  const { path, line, title, source, defaults, description } = each.test;
  const numbered = (number, text, isFar) => html("span", { "data-line": number, class: isFar ? "far" : "" }, text);
  const isLong = source.length > SPEC_LINES_AT_FIRST + 5;
  const lines = source.map((text, n) => numbered(line + n, text, isLong && n >= SPEC_LINES_AT_FIRST));
  const own = html("pre", { class: "code source" }, lines);
  return [
    titled(
      `${path}:${line}${title && ` · ${title}`}`,
      lines.length && own,
      isLong && unfolder(own, `Show the other ${lines.length - SPEC_LINES_AT_FIRST} lines`),
    ),
    defaults.length &&
      titled("Defaults that apply", html("pre", { class: "code defaults" }, defaults.map((pair) => numbered(...pair)))),
    description && html("pre", { class: "muted" }, description),
  ].filter(Boolean);
}

function output(each, stream) {
  const isBad = each.outcome === "failed" || each.outcome === "error";
  return (
    each[stream] &&
    html(
      "details",
      isBad ? { open: "" } : {},
      html("summary", {}, `Captured ${stream}`),
      html("pre", { class: "code" }, each[stream]),
    )
  );
}

function showMessage(text) {
  byId("detail").replaceChildren(html("p", { class: "muted" }, text));
}

function showDetail(each) {
  if (!each) return showMessage("No case matches the search and filters.");
  const pane = byId("detail");
  pane.replaceChildren();
  pane.scrollTop = 0;
  const [words, lines, shown] = [findings(each), spec(each), evidence(each)];
  const columns = (shown.length ? [[...words, ...lines], shown] : [words, lines]).map((parts) =>
    html("div", { class: "column" }, parts),
  );
  filled(pane, {}, [
    heading(each),
    each.headline && html("pre", { class: "headline", "data-outcome": each.outcome }, prose(each.headline)),
    html("div", { class: "columns" }, columns),
    output(each, "stdout"),
    output(each, "stderr"),
  ]);
}
