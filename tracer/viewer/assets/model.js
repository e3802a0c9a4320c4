// The data that page.py wrote, as objects: items, the groups that they fold into, sketches, and a view for each tab.

const DATA = JSON.parse(byId("data").textContent);
const SECONDS = new Map(DATA.seconds);
const TOTAL_SECONDS = [...DATA.seconds, ...DATA.others].reduce((sum, [, seconds]) => sum + seconds, 0);
const REASONS = DATA.reasons.map(([step, rule, sentence]) => ({ step, rule, sentence }));

// A group's `key` is the same in every sketch, so that it folds in all of them at once.
const GROUPS = [];
for (const [parent, kind, title, note, name] of DATA.groups) {
  const above = GROUPS[parent];
  const group = { isGroup: true, key: `${above?.key ?? ""}/${name}`, kind, title, note, path: above ? [...above.path, above] : [] };
  GROUPS.push(group);
}

const ITEMS = DATA.items.map(([id, role, op, label, name, detail, inputs, types, group, place, python]) => ({
  id, role, op, label, name, detail, inputs, types, python,
  key: `#${id}`,
  path: group < 0 ? [] : [...GROUPS[group].path, GROUPS[group]],
  place: DATA.places[place],
  isNode: role === "operation" || role === "constant",
  floats: role === "constant" || role === "captured",
}));

class Sketch {
  constructor(numbers, isTimed) {
    this.items = numbers.map((n) => ITEMS[n]);
    this.isTimed = isTimed && TOTAL_SECONDS > 0;
    this.byId = new Map(this.items.map((item) => [item.id, item]));
    this.read = new Set(this.items.flatMap((item) => item.inputs.map(([origin]) => origin)));
    this.nodes = this.items.filter((item) => item.isNode);
    this.groups = new Map();
    this.members = new Map();
    for (const item of this.items) {
      for (const group of item.path) {
        if (!this.groups.has(group.key)) {
          this.groups.set(group.key, group);
          this.members.set(group.key, []);
        }
        this.members.get(group.key).push(item);
      }
    }
  }

  find(key) {
    return key[0] === "#" ? this.byId.get(key.slice(1)) : this.groups.get(key);
  }

  inside(thing) {
    return thing.isGroup ? this.members.get(thing.key) : [thing];
  }

  /** A group's title, and for one of a repetition which it is: "block, 7 of 12". */
  titleOf(group) {
    const repeat = group.path.findLast(({ kind }) => kind !== "part");
    if (repeat?.kind !== "repeat") return group.title;
    if (group.kind === "turn") return `${repeat.title}, ${group.title}`;
    const depth = group.path.indexOf(repeat);
    const turns = [...new Set(this.inside(repeat).map((item) => item.path.slice(depth + 1).find(({ kind }) => kind !== "part")))].filter(Boolean);
    return `${group.title}, ${turns.indexOf(group) + 1} of ${turns.length}`;
  }

  /** The groups around a thing. A repetition is named by its turn. */
  pathTo(thing) {
    const groups = thing.path.filter(({ kind }) => kind !== "part");
    return groups.filter((group, n) => group.kind !== "repeat" || !(groups[n + 1] ?? thing).isGroup).map((group) => this.titleOf(group));
  }

  seconds(thing) {
    return this.isTimed ? this.inside(thing).reduce((sum, item) => sum + (SECONDS.get(item.id) ?? 0), 0) : 0;
  }

  /** What is drawn when the groups in `open` are unfolded, constants beside their readers aside. */
  visible(open) {
    const things = new Map();
    for (const item of this.items) {
      if (item.floats && this.read.has(item.id)) continue;
      const thing = shownAs(item, open);
      things.set(thing.key, thing);
    }
    return [...things.values()];
  }
}

const shownAs = (thing, open) => thing.path.find((group) => !open.has(group.key)) ?? thing;

const sketches = new Map();
function sketchAt(position) {
  const numbers = position === "fused" ? DATA.fused : DATA.sketches[position];
  const isLast = position === "fused" || position === DATA.last;
  if (!sketches.has(position)) sketches.set(position, new Sketch(numbers, isLast));
  return sketches.get(position);
}

const WEIGHTS = new Set(ITEMS.filter((item) => item.role === "captured").map((item) => item.id));

function makeView(kind, name, positions, labels, changes) {
  const decoded = changes.map(([id, status, reason, counterparts]) =>
    [id, { id, status, reason: REASONS[reason], counterparts, isWeight: status !== "changed" && WEIGHTS.has(id) }]);
  return { kind, name, labels, changes: new Map(decoded), sketch: (side) => sketchAt(positions[side]) };
}

const IS_PAIR = DATA.steps.length === 1 && !DATA.steps[0].name;
const VIEWS = [
  makeView("overall", IS_PAIR ? "Differences" : "All passes", [0, DATA.last], DATA.labels, DATA.overall),
  ...(IS_PAIR ? [] : DATA.steps).map(({ name, start, changes }) => {
    const label = start > DATA.last ? "As ONNX" : start ? "Before" : DATA.labels[0];
    return makeView("pass", name, [start, start + 1], [label, `After ${name}`], changes);
  }),
  ...(DATA.fused ? [makeView("fused", "Fusion", [DATA.last, "fused"], [DATA.labels[1], "As it runs"], [])] : []),
];

/** What stands for a thing in the sketch on the other side. */
function counterparts(view, side, thing) {
  if (view.kind === "fused" && thing.isGroup) {
    const own = view.sketch(side).inside(thing).filter((item) => !item.floats);
    return own.map((item) => view.sketch(1 - side).find(item.key)).filter(Boolean);
  }
  const keys = view.changes.get(thing.id)?.counterparts.map((id) => `#${id}`) ?? [thing.key];
  return keys.map((key) => view.sketch(1 - side).find(key)).filter(Boolean);
}

/** Unfolds the largest groups first, and of a repetition only the first turn, while the drawing stays small. */
function unfoldWithin(sketch, open, mostBoxes) {
  const contents = new Map();
  for (const item of sketch.items) {
    if (item.floats && sketch.read.has(item.id)) continue;
    [undefined, ...item.path].forEach((group, depth) => {
      if (!contents.has(group?.key)) contents.set(group?.key, new Set());
      contents.get(group?.key).add((item.path[depth] ?? item).key);
    });
  }
  const queue = [...(contents.get(undefined) ?? [])];
  let boxes = queue.length;
  const size = (key) => sketch.members.get(key)?.length ?? 0;
  const kernels = [...sketch.groups.values()].filter((group) => group.kind === "kernel").length;
  const staysFolded = (group) => group.kind === "check" || (group.kind === "kernel" && kernels > 3);
  while (queue.length) {
    const key = queue.sort((a, b) => size(a) - size(b)).pop();
    const inner = [...(contents.get(key) ?? [])];
    const group = sketch.groups.get(key);
    const isNearlyAll = size(key) > 0.8 * sketch.nodes.length;
    if (!group || staysFolded(group) || (boxes + inner.length - 1 > mostBoxes && !isNearlyAll)) continue;
    open.add(key);
    boxes += inner.length - 1;
    queue.push(...(group.kind === "repeat" || group.kind === "part" ? inner.slice(0, 1) : inner));
  }
}
