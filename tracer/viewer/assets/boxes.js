// The texts and sizes of boxes.

const FONTS = { label: "500 13px sans", note: "11px sans", type: "10px mono", value: "11px mono", heading: "600 11.5px sans", count: "600 11px sans" };
const ruler = document.createElement("canvas").getContext("2d");
const rootStyle = getComputedStyle(document.documentElement);
const widths = new Map();

function textWidth(text, font) {
  const key = `${font} ${text}`;
  if (!widths.has(key)) {
    ruler.font = FONTS[font].replace(/\w+$/, (family) => rootStyle.getPropertyValue(`--${family}`));
    widths.set(key, Math.ceil(ruler.measureText(text).width));
  }
  return widths.get(key);
}

const VIEWS_OF_ARRAYS = new Set(["broadcast_to", "reshape", "slice", "transpose"]);

/** The operators among some items, in order, without views unless there is nothing else. */
function mainOps(items) {
  const ops = items.filter((item) => item.role === "operation").map((item) => item.op);
  return ops.some((op) => !VIEWS_OF_ARRAYS.has(op)) ? ops.filter((op) => !VIEWS_OF_ARRAYS.has(op)) : ops;
}

function groupNote(group, sketch) {
  const nodes = sketch.inside(group).filter((item) => item.isNode);
  if (group.kind === "kernel" || group.kind === "sweep") {
    return some(mainOps(nodes), 3);
  }
  const size = nodes.length ? counted(nodes.length, "node") : number(sketch.inside(group).length);
  return group.note && group.kind !== "call" ? `${clipped(group.note, 20)} · ${size}` : size;
}

/** A box's texts and size. `counts` are the coloured figures at its right. */
function measure(thing, sketch, changes) {
  const seconds = sketch.seconds(thing);
  const counts = seconds ? [["time", duration(seconds)]] : [];
  if (thing.isGroup) {
    const inner = tally(sketch.inside(thing).map((item) => changes.get(item.id)));
    counts.unshift(...inner.map(([status, count]) => [status, SIGNS[status] + number(count)]));
  }
  const countsWidth = counts.reduce((sum, [, text]) => sum + textWidth(text, "count") + 7, 0);
  const box = { thing, counts, countsWidth, seconds };
  if (thing.isGroup) {
    const [label, note] = [clipped(thing.title, 28), groupNote(thing, sketch)];
    const width = Math.max(textWidth(label, "label") + countsWidth, textWidth(note, "note"), 70) + 40;
    return { ...box, label, note, font: "label", width, height: 44 };
  }
  const isSmall = thing.floats || thing.role === "carried";
  const isEnd = thing.role === "operation" && thing.path.at(-1)?.key.endsWith(`/${thing.id}`);
  const label = isEnd ? `end ${thing.path.at(-1).title}` : shortened(thing.label, isSmall ? 22 : 28);
  const font = isSmall ? "value" : "label";
  const width = Math.max(textWidth(label, font) + countsWidth + (isSmall ? 18 : 28), isSmall ? 30 : 56);
  return { ...box, label, font, width, height: isSmall ? 22 : 30 };
}

/** Long numbers lose digits, and long names their start, since it is the end that tells weights apart. */
function shortened(text, length) {
  if (/^-?\d+\.\d{7,}(e.\d+)?$/.test(text)) return `${Number(text).toPrecision(4)}…`;
  if (text.length <= length || !/^[A-Za-z_/]/.test(text)) return clipped(text, length);
  return `…${text.slice(1 - length).replace(/^[^_./]{0,8}[_./]/, "")}`;
}

/** Long names of sizes are cut before any size is left out. */
function shortType(type) {
  return clipped(type.length > 24 ? type.replace(/\b[A-Za-z_]\w{6,}/g, (name) => `${name.match(/^.[^_]{0,4}/)[0]}…`) : type, 32);
}

/** The title on the top edge of an unfolded group. */
function measureTab(group) {
  const [title, note] = [clipped(group.title, 28), group.kind === "call" ? "" : clipped(group.note, 22)];
  const titleWidth = textWidth(title, "heading");
  return { title, note, titleWidth, width: 29 + titleWidth + (note ? textWidth(note, "note") + 6 : 0), height: 20 };
}
