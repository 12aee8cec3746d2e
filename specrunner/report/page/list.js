// The list of cases. Only the rows in sight exist as elements.

const ROW_HEIGHT = 52;
const SPARE_ROWS = 6;

class CaseList {
  #box = byId("list");
  #rows = byId("rows");
  #cases = [];
  #position = 0;
  #onSelect;

  constructor(onSelect) {
    this.#onSelect = onSelect;
    this.#box.addEventListener("scroll", () => this.#draw());
    this.#box.addEventListener("keydown", (event) => this.#press(event));
    this.#box.addEventListener("click", (event) => {
      const row = event.target.closest(".row");
      if (row) this.#select(row.ariaPosInSet - 1);
    });
    new ResizeObserver(() => this.#draw()).observe(this.#box);
  }

  /** Lists these cases, and selects `wanted` if it is among them. */
  show(cases, wanted = this.#cases[this.#position]) {
    this.#cases = cases;
    this.#rows.style.height = `${cases.length * ROW_HEIGHT}px`;
    this.#select(cases.indexOf(wanted));
  }

  focus() {
    this.#box.focus();
  }

  #press(event) {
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
    if (!(event.key in moves) || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    this.#select(this.#position + moves[event.key]);
  }

  #select(position) {
    this.#position = Math.max(0, Math.min(position, this.#cases.length - 1));
    const top = this.#position * ROW_HEIGHT;
    this.#box.scrollTop = Math.min(
      top,
      Math.max(this.#box.scrollTop, top + ROW_HEIGHT - this.#box.clientHeight),
    );
    this.#draw();
    this.#onSelect(this.#cases[this.#position]);
  }

  #draw() {
    const first = Math.max(0, Math.floor(this.#box.scrollTop / ROW_HEIGHT) - SPARE_ROWS);
    const count = Math.ceil(this.#box.clientHeight / ROW_HEIGHT) + 2 * SPARE_ROWS;
    this.#rows.replaceChildren(
      ...this.#cases.slice(first, first + count).map((each, n) => this.#row(each, first + n)),
    );
    this.#box.setAttribute("aria-activedescendant", `row-${this.#position}`);
  }

  #row(each, position) {
    return html(
      "div",
      {
        id: `row-${position}`,
        class: "row",
        role: "option",
        style: `top: ${position * ROW_HEIGHT}px; height: ${ROW_HEIGHT}px`,
        "data-outcome": each.outcome,
        "aria-selected": position === this.#position,
        "aria-posinset": position + 1,
        "aria-setsize": this.#cases.length,
      },
      html("span", { class: "mark", role: "img", "aria-label": each.outcome }),
      html("span", { class: "name" }, each.test.name),
      html("span", { class: "muted" }, each.took),
      html("span", { class: "muted variant" }, `${each.check} · ${each.variant}`),
    );
  }
}
