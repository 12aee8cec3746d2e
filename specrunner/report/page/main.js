// Search, filters, keys and the theme.

byId("without-scripts").remove();

const { tests, cases } = JSON.parse(byId("data").textContent);
for (const each of cases) {
  each.test = tests[each.test];
  each.file = each.test.path;
  each.id = caseId(each);
  const { op, description, tags } = each.test;
  const texts = [each.id, op, description, tags, each.headline, each.remarks, each.attempts];
  each.words = texts.flat().join(" ").replaceAll("`", "").toLowerCase();
}
const shortName = shortener(tests.map(({ name }) => name), WORD_OF_A_NAME);
for (const [test, own] of Map.groupBy(cases, (each) => each.test)) {
  let shortVariant;
  test.shortName = (room) => shortName(test.name, room);
  test.shortVariant = (text, room) => (shortVariant ??= shortener(own.map(({ variant }) => variant), VARIABLE))(text, room);
}

function trouble({ outcome, change }) {
  const weight = { failed: 4, error: 4, flaky: 2, "not run": 1, skipped: -1 }[outcome] ?? 0;
  return weight + ({ "newly failing": 3, fixed: 1 }[change] ?? 0);
}
const ORDERS = new Map([
  ["", cases.toSorted((a, b) => trouble(b) - trouble(a))],
  ["spec", cases],
  ["time", cases.toSorted((a, b) => (b.seconds ?? 0) - (a.seconds ?? 0))],
]);

const [search, order] = ["search", "order"].map(byId);
const menus = ["change", "file", "check", "device"].map(byId);
const outcomeButtons = [...byId("outcomes").children];
const isPressed = (button) => button.getAttribute("aria-pressed") === "true";
const pressedOutcomes = () => outcomeButtons.filter(isPressed).map((button) => button.dataset.outcome);
const list = new CaseList((each, how) => {
  showDetail(each);
  if (how) remember(currentState(), how);
});

function currentState() {
  const fields = [search, ...menus, order].map((field) => [field.id, field.value]);
  return { case: list.selected?.id, outcome: pressedOutcomes().join(), ...Object.fromEntries(fields) };
}

function setFilters(state) {
  search.value = state.search ?? "";
  for (const menu of [...menus, order]) {
    menu.value = state[menu.id] ?? "";
    if (menu.selectedIndex < 0) menu.value = "";
  }
  const outcomes = (state.outcome ?? "").split(",");
  for (const button of outcomeButtons) button.setAttribute("aria-pressed", outcomes.includes(button.dataset.outcome));
}

function applyFilters(wanted) {
  const words = search.value.replaceAll("`", "").toLowerCase().split(/\s+/);
  const outcomes = pressedOutcomes();
  const choices = menus.filter((menu) => menu.value).map((menu) => [menu.id, menu.value]);
  const shown = ORDERS.get(order.value).filter(
    (each) =>
      (!outcomes.length || outcomes.includes(each.outcome)) &&
      choices.every(([key, value]) => each[key] === value) &&
      words.every((word) => each.words.includes(word)),
  );
  byId("shown").textContent =
    `${shown.length.toLocaleString("en")} of ${cases.length.toLocaleString("en")} shown`;
  list.show(shown, !order.value, wanted);
}

function refilter(action, wanted = list.selected) {
  applyFilters(wanted);
  remember(currentState(), action);
}

function restore(state) {
  const wanted = cases.find(({ id }) => id === state.case);
  setFilters(state);
  applyFilters(wanted);
  if (wanted && list.selected !== wanted) {
    setFilters({});
    applyFilters(wanted);
  }
  if (state.case && !wanted) showMessage(`This report has no case ${state.case}.`);
}

function reveal(each) {
  setFilters({ order: order.value });
  refilter("click", each);
  list.focus();
}

for (const menu of ["file", "check", "device"].map(byId)) {
  const values = [...new Set(cases.map((each) => each[menu.id]))];
  filled(menu, {}, [values.map((value) => html("option", { value }, value))]);
  menu.hidden = values.length < 2;
}
search.addEventListener("input", () => refilter("typing"));
for (const menu of menus) menu.addEventListener("input", () => refilter("click"));
order.addEventListener("input", () => refilter("click", null));
for (const button of outcomeButtons) {
  button.addEventListener("click", () => {
    button.setAttribute("aria-pressed", !isPressed(button));
    refilter("click");
  });
}
// A row of a table links to its case, which may be far above.
document.addEventListener("click", (event) => {
  if (event.target.closest(".bad-rows a")) byId("cases").scrollIntoView({ block: "nearest" });
});

search.addEventListener("keydown", (event) => {
  if (event.key !== "Enter" && event.key !== "ArrowDown") return;
  event.preventDefault();
  list.focus();
});
document.addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target === search) return;
  event.preventDefault();
  search.focus();
  search.select();
});

byId("theme").addEventListener("click", () => {
  const style = document.documentElement.style;
  const isDark = style.colorScheme
    ? style.colorScheme === "dark"
    : matchMedia("(prefers-color-scheme: dark)").matches;
  style.colorScheme = isDark ? "light" : "dark";
});

whenAddressChanges(restore);
drawTimeline(cases, reveal);
