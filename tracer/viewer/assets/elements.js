// Building blocks. Text only ever enters the page as text nodes, so no name or line of code can be markup.

const byId = (id) => document.getElementById(id);

function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name === "onclick") element.addEventListener("click", value);
    else element.setAttribute(name, value);
  }
  for (const child of children.flat(2)) if (child || child === 0) element.append(child);
  return element;
}

const html = (tag, attributes = {}, ...children) => filled(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const SIGNS = { removed: "−", added: "+", changed: "~" };
const number = (count) => count.toLocaleString("en");
const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : noun.endsWith("s") ? "es" : "s"}`;
const clipped = (text, length) => (text.length > length ? `${text.slice(0, length - 1)}…` : text);

function duration(seconds) {
  const [scale, unit] = seconds >= 0.9995 ? [1, "s"] : seconds >= 0.9995e-3 ? [1e3, "ms"] : [1e6, "µs"];
  return `${Number((seconds * scale).toPrecision(3))} ${unit}`;
}

/** A [status, count] pair for each status among the changes. Weights are not nodes, and count only if they are all. */
function tally(all) {
  const changes = all.some((change) => change && !change.isWeight) ? all.filter((change) => !change?.isWeight) : all;
  const counts = Object.keys(SIGNS).map((status) => [status, changes.filter((c) => c?.status === status).length]);
  return counts.filter(([, count]) => count);
}

const tallyElement = (changes) =>
  html("span", { class: "tally" }, tally(changes).map(([status, n]) => html("span", { class: status }, SIGNS[status] + number(n))));

function grouped(things, keyOf) {
  const groups = new Map();
  for (const thing of things) {
    const key = keyOf(thing);
    if (!groups.has(key)) groups.set(key, []);
    groups.get(key).push(thing);
  }
  return groups;
}

function some(texts, most) {
  const distinct = [...new Set(texts)];
  return distinct.slice(0, most).join(", ") + (distinct.length > most ? ", …" : "");
}
