"use strict";

// Text enters the page only through these functions, as text nodes and attribute values. It is never parsed.

function filled(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  for (const child of children.flat(3)) if (child) node.append(child);
  return node;
}

/** An element. Children are text, elements or lists of them; false and empty ones are left out. */
const html = (tag, attributes, ...children) => filled(document.createElement(tag), attributes, children);

const svg = (tag, attributes, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const byId = (id) => document.getElementById(id);

const caseId = (each) => `${each.test.path}::${each.test.name}[${each.variant}]::${each.check}`;

const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

/** Messages put names between backticks. */
const prose = (text) => text.split(/`([^`\n]+)`/).map((part, n) => (n % 2 ? html("code", {}, part) : part));

function label(x, y, anchor, text, attributes = {}) {
  return svg("text", { x, y, "text-anchor": anchor, "dominant-baseline": "middle", ...attributes }, text);
}

/** A button that shows the parts of `element` that have the class `far`. */
function unfolder(element, words) {
  const button = html("button", { type: "button", class: "small" }, words);
  button.addEventListener("click", () => {
    element.classList.add("unfolded");
    button.remove();
  });
  return button;
}
