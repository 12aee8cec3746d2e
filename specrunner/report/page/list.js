// The list of cases. Cases with one cause can share a row, which unfolds. Only the rows in sight exist as elements.

const ROW_HEIGHT = 52;
const SPARE_ROWS = 6;

class CaseList {
  #box = byId("list");
  #rows = byId("rows");
  /** Lists of cases. Most hold one. */
  #groups = [];
  #unfolded = new Set();
  /** Each has its `each`. A group's own row also has `members`, and one under it `isMember`. */
  #entries = [];
  #position = 0;
  #onSelect;

  /** `onSelect` gets the case, and `click` or `key` if the reader chose it. */
  constructor(onSelect) {
    this.#onSelect = onSelect;
    this.#box.addEventListener("scroll", () => this.#draw());
    this.#box.addEventListener("keydown", (event) => this.#press(event));
    this.#box.addEventListener("click", (event) => {
      const row = event.target.closest(".row");
      if (!row) return;
      const position = row.getAttribute("aria-posinset") - 1;
      const { each, members } = this.#entries[position];
      if (members) this.#fold(each, this.#unfolded.has(each.group));
      this.#select(position, "click");
    });
    new ResizeObserver(() => this.#draw()).observe(this.#box);
  }

  get selected() {
    return this.#entries[this.#position]?.each;
  }

  /** Lists these cases, and selects `wanted` if it is among them. */
  show(cases, byCause, wanted) {
    this.#groups = [...Map.groupBy(cases, (each) => (byCause ? (each.group ?? each) : each)).values()];
    if (this.#groups.some((members) => members.indexOf(wanted) > 0)) this.#unfolded.add(wanted.group);
    this.#arrange();
    this.#select(this.#entries.findIndex(({ each }) => each === wanted));
  }

  focus() {
    this.#box.focus();
  }

  #arrange() {
    this.#entries = this.#groups.flatMap((members) => {
      const [first] = members;
      if (members.length === 1) return { each: first };
      const shown = this.#unfolded.has(first.group) ? members : [];
      return [{ each: first, members }, ...shown.map((each) => ({ each, isMember: true }))];
    });
    this.#rows.style.height = `${this.#entries.length * ROW_HEIGHT}px`;
  }

  #fold({ group }, isFolded) {
    if (isFolded) this.#unfolded.delete(group);
    else this.#unfolded.add(group);
    this.#arrange();
  }

  #press(event) {
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    const page = Math.max(1, Math.floor(this.#box.clientHeight / ROW_HEIGHT));
    const moves = {
      ArrowDown: 1,
      j: 1,
      ArrowUp: -1,
      k: -1,
      PageDown: page,
      PageUp: -page,
      End: Infinity,
      Home: -Infinity,
    };
    const { each, members, isMember } = this.#entries[this.#position] ?? {};
    if (event.key in moves) {
      this.#select(this.#position + moves[event.key], "key");
    } else if ((members || isMember) && (event.key === "ArrowLeft" || event.key === "ArrowRight")) {
      this.#fold(each, event.key === "ArrowLeft");
      const own = this.#entries.findIndex((entry) => entry.members && entry.each.group === each.group);
      this.#select(event.key === "ArrowLeft" ? own : this.#position, "key");
    } else return;
    event.preventDefault();
  }

  #select(position, how) {
    this.#position = Math.max(0, Math.min(position, this.#entries.length - 1));
    const top = this.#position * ROW_HEIGHT;
    this.#box.scrollTop = Math.min(
      top,
      Math.max(this.#box.scrollTop, top + ROW_HEIGHT - this.#box.clientHeight),
    );
    this.#draw();
    this.#onSelect(this.selected, how);
  }

  #draw() {
    const first = Math.max(0, Math.floor(this.#box.scrollTop / ROW_HEIGHT) - SPARE_ROWS);
    const count = Math.ceil(this.#box.clientHeight / ROW_HEIGHT) + 2 * SPARE_ROWS;
    const width = this.#box.clientWidth;
    this.#rows.replaceChildren(
      ...this.#entries.slice(first, first + count).map((entry, n) => this.#row(entry, first + n, width)),
    );
    this.#box.setAttribute("aria-activedescendant", `row-${this.#position}`);
  }

  #row({ each, members, isMember }, position, width) {
    const room = (taken) => (width - taken - (isMember ? 18 : 0)) / 7;
    const tests = members ? new Set(members.map(({ test }) => test)).size : 1;
    const name = tests > 1 ? counted(tests, "test") : each.test.shortName(room(each.change ? 180 : 130));
    const variant = each.test.shortVariant(each.variant, room(30) - each.check.length);
    const isOpen = this.#unfolded.has(each.group);
    const count = members && `${counted(members.length, "case")} ${isOpen ? "▾" : "▸"}`;
    return html(
      "div",
      {
        id: `row-${position}`,
        class: members ? "row group" : isMember ? "row member" : "row",
        role: "option",
        title: members ? (each.headline ?? "") : each.id,
        style: `top: ${position * ROW_HEIGHT}px; height: ${ROW_HEIGHT}px`,
        "data-outcome": each.outcome,
        "aria-selected": position === this.#position,
        "aria-posinset": position + 1,
        "aria-setsize": this.#entries.length,
      },
      html("span", { class: "mark", role: "img", "aria-label": each.outcome }),
      html("span", { class: "name" }, name),
      members ? html("span", { class: "count" }, count) : changeBadge(each) || html("span", { class: "muted" }, each.took),
      html(
        "span",
        { class: "muted variant" },
        members ? [changeBadge(each), (each.headline ?? "").replaceAll("`", "")] : `${each.check} · ${variant}`,
      ),
    );
  }
}
