// Search, filters, keys and the theme.

byId("without-scripts").remove();

const { tests, cases } = JSON.parse(byId("data").textContent);
for (const each of cases) {
  each.test = tests[each.test];
  each.file = each.test.path;
  each.words = [caseId(each), each.headline, each.test.description, ...each.test.tags]
    .join(" ")
    .toLowerCase();
}

const trouble = (each) => ({ failed: 2, error: 2, flaky: 1 })[each.outcome] ?? 0;
const ORDERS = {
  trouble: cases.toSorted((a, b) => trouble(b) - trouble(a)),
  spec: cases,
  time: cases.toSorted((a, b) => (b.seconds ?? 0) - (a.seconds ?? 0)),
};

const search = byId("search");
const menus = ["file", "check", "device"].map(byId);
const outcomeButtons = [...byId("outcomes").children];
const list = new CaseList(showDetail);

function applyFilters(wanted) {
  const words = search.value.toLowerCase().split(/\s+/);
  const outcomes = outcomeButtons
    .filter((button) => button.ariaPressed === "true")
    .map((button) => button.dataset.outcome);
  const choices = menus.filter((menu) => menu.value).map((menu) => [menu.id, menu.value]);
  const shown = ORDERS[byId("order").value].filter(
    (each) =>
      (!outcomes.length || outcomes.includes(each.outcome)) &&
      choices.every(([key, value]) => each[key] === value) &&
      words.every((word) => each.words.includes(word)),
  );
  byId("shown").textContent =
    `${shown.length.toLocaleString("en")} of ${cases.length.toLocaleString("en")} shown`;
  list.show(shown, wanted);
}

function reveal(each) {
  for (const field of [search, ...menus]) field.value = "";
  for (const button of outcomeButtons) button.ariaPressed = "false";
  applyFilters(each);
  list.focus();
}

for (const menu of menus) {
  const values = [...new Set(cases.map((each) => each[menu.id]))];
  filled(menu, {}, [values.map((value) => html("option", { value }, value))]);
  menu.hidden = values.length < 2;
}
for (const field of [search, ...menus]) field.addEventListener("input", () => applyFilters());
byId("order").addEventListener("input", () => applyFilters(null));
for (const button of outcomeButtons) {
  button.addEventListener("click", () => {
    button.ariaPressed = button.ariaPressed !== "true";
    applyFilters();
  });
}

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

applyFilters();
drawTimeline(cases, reveal);
