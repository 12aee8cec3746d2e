// The selected case, beside its spec.

const titled = (title, ...children) => html("section", {}, html("h4", {}, title), children);

/** Messages put names between backticks. */
const prose = (text) => text.split(/`([^`\n]+)`/).map((part, n) => (n % 2 ? html("code", {}, part) : part));

function heading(each) {
  const time = each.took && [each.took, each.ranOn?.join(", ")].filter(Boolean).join(" on ");
  const tags = each.test.tags.map((tag) => `#${tag}`).join(" ");
  return html(
    "header",
    { "data-outcome": each.outcome },
    html("h2", {}, html("span", { class: "badge" }, each.outcome), each.test.name),
    html("p", { class: "muted" }, [each.check, each.variant, time, tags].filter(Boolean).join(" · ")),
  );
}

function findings(each) {
  const paragraph = (text) =>
    text.includes("\n") ? html("pre", { class: "code" }, text) : html("pre", {}, prose(text));
  return [
    each.remarks?.map(paragraph),
    each.attempts && titled("Earlier attempts", each.attempts.map(paragraph)),
    each.alike && html("p", { class: "muted" }, each.alike),
    each.errorMap?.cells[0]?.length && heatMap(each.errorMap),
    each.distances?.some((rank) => rank.length) && distancePlot(each.distances),
  ].filter(Boolean);
}

function spec(each) {
  const { path, line, title, source, description } = each.test;
  const lines = source.map((text, index) => html("span", { "data-line": line + index }, text));
  return [
    titled(
      `${path}:${line}${title && ` · ${title}`}`,
      lines.length && html("pre", { class: "code source" }, lines),
    ),
    description && html("pre", { class: "muted" }, description),
    "sweep" in each &&
      titled("Sweep", document.querySelectorAll(".sweeps .sweep")[each.sweep].cloneNode(true)),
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

function rerun(command) {
  const text = html("pre", { class: "code" }, command);
  const button = html("button", { type: "button" }, "Copy");
  button.addEventListener("click", async () => {
    getSelection().selectAllChildren(text);
    try {
      await navigator.clipboard.writeText(command);
      button.textContent = "Copied";
    } catch {
      button.textContent = "Selected"; // A page served over plain HTTP has no clipboard.
    }
  });
  return titled("Rerun", html("div", { class: "command" }, text, button));
}

function showDetail(each) {
  const pane = byId("detail");
  pane.replaceChildren();
  pane.scrollTop = 0;
  if (!each) {
    pane.append(html("p", { class: "muted" }, "No case matches the search and filters."));
    return;
  }
  const columns = [findings(each), spec(each)].map(
    (parts) => parts.length && html("div", { class: "column" }, parts),
  );
  filled(pane, {}, [
    heading(each),
    each.headline && html("pre", { class: "headline", "data-outcome": each.outcome }, prose(each.headline)),
    html("div", { class: "columns" }, columns),
    output(each, "stdout"),
    output(each, "stderr"),
    rerun(each.rerun),
  ]);
}
