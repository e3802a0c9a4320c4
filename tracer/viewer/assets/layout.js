// Lays out each unfolded group by itself, innermost first, and then treats it as one large box. That is faster than
// dagre's own clusters and far narrower. An edge is cut into a link for each group that it crosses, joined at ports.

const TYPE_ROOM = 19;
const PADDING = { x: 12, top: 16, bottom: 8 };

class Frame {
  constructor(thing, parent) {
    Object.assign(this, { thing, parent, children: [], junctions: [], links: new Map(), entries: new Map(), exits: new Map() });
    parent?.children.push(this);
  }

  /** `source` is the box whose result the link carries. An end that is left out is a port of this frame. */
  link(source, from, to) {
    const port = (ports) => ports.get(source) ?? ports.set(source, { width: 1, height: 0, isPort: true }).get(source);
    const key = `${source.name} ${from?.name} ${to?.name}`;
    if (!this.links.has(key)) this.links.set(key, { source, from: from ?? port(this.entries), to: to ?? port(this.exits) });
    return this.links.get(key);
  }
}

function layOut(sketch, open, changes) {
  const root = new Frame();
  const [frames, boxes, edges] = [new Map(), new Map(), new Map()];
  const frameOf = (path) => path.reduce((parent, group) => {
    if (!frames.has(group.key)) frames.set(group.key, Object.assign(new Frame(group, parent), { name: `f${frames.size}` }));
    return frames.get(group.key);
  }, root);
  const place = (key, thing, path) => {
    if (!boxes.has(key)) {
      const parent = frameOf(path);
      boxes.set(key, { ...measure(thing, sketch, changes), parent, name: `b${boxes.size}`, results: new Map() });
      parent.children.push(boxes.get(key));
    }
    return boxes.get(key);
  };
  const boxOf = (item) => {
    const thing = shownAs(item, open);
    return place(thing.key, thing, thing.path);
  };
  for (const item of sketch.items) {
    if (item.floats && sketch.read.has(item.id)) continue;
    const to = boxOf(item);
    for (const [id, type] of item.inputs) {
      const origin = sketch.byId.get(id);
      // A constant is drawn again in each group that reads it, which spares edges across the whole graph.
      if (origin.floats && to.thing.isGroup) continue;
      const from = origin.floats ? place(`${origin.key} in ${to.parent.name}`, origin, to.thing.path) : boxOf(origin);
      if (from === to) continue;
      from.results.set(`${id} ${type}`, type);
      edges.set(`${from.name} ${to.name}`, { from, to });
    }
  }
  for (const box of boxes.values()) {
    // Of several results, the first with a shape is most often the one that the program is about.
    const types = [...box.results.values()].filter(Boolean);
    const type = types.find((each) => each.includes("[")) ?? types[0];
    box.type = type && shortType(type) + (types.length > 1 ? ` +${types.length - 1}` : "");
    box.typeWidth = type ? textWidth(box.type, "type") + 4 : 0;
  }
  const drawn = withoutImplied([...edges.values()]);
  for (const edge of drawn) edge.links = cut(edge);
  const nested = [root, ...frames.values()];
  for (const frame of [...nested].reverse()) arrange(frame);
  for (const frame of nested) moveContents(frame);
  const links = nested.flatMap((frame) => [...frame.links.values()]);
  return { boxes: [...boxes.values()], frames: nested.slice(1), edges: drawn, links, width: root.width, height: root.height };
}

/** What a folded turn shares with all later ones would be a thicket. The chain through them says as much. */
function withoutImplied(edges) {
  const leaving = grouped(edges, (edge) => edge.from);
  const isImplied = ({ from, to }) => {
    const reached = new Set(leaving.get(from).map((edge) => edge.to).filter((box) => box !== to));
    for (const box of reached) for (const edge of leaving.get(box) ?? []) if (edge.to !== from) reached.add(edge.to);
    return reached.has(to);
  };
  const isPiece = ({ thing }) => ["turn", "part"].includes(thing.kind);
  return edges.filter((edge) => !(isPiece(edge.from) && edge.to.thing.isGroup && isImplied(edge)));
}

function cut({ from, to }) {
  const ancestry = (box) => (box.parent ? [...ancestry(box.parent), box] : [box]);
  const [up, down] = [ancestry(from), ancestry(to)];
  const depth = up.findIndex((each, n) => each !== down[n]);
  return [
    ...up.slice(depth + 1).map((child) => child.parent.link(from, child, undefined)),
    up[depth].parent.link(from, up[depth], down[depth]),
    ...down.slice(depth + 1).map((child) => child.parent.link(from, undefined, child)),
  ];
}

/** A result that many boxes read, one below the other, runs down one trunk that branches at junctions. */
function bundle(frame) {
  const links = [...frame.links.values()];
  const arriving = grouped(links, (link) => link.to);
  const depths = new Map();
  for (const child of frame.children) {
    depths.set(child, 1 + Math.max(0, ...(arriving.get(child) ?? []).map((link) => depths.get(link.from) ?? 0)));
  }
  for (const all of grouped(links.filter((link) => !link.to.isPort), (link) => link.source).values()) {
    const [, ...own] = all.sort((a, b) => depths.get(a.to) - depths.get(b.to));
    if (own.length < 3 || new Set(all.map((link) => depths.get(link.to))).size < all.length) continue;
    const trunk = [];
    for (const link of own) {
      if (link !== own.at(-1)) {
        const junction = { width: 1, height: 0, isJunction: true };
        trunk.push({ source: link.source, from: trunk.at(-1)?.to ?? link.from, to: junction });
        frame.links.set(junction, trunk.at(-1));
        frame.junctions.push(junction);
      }
      Object.assign(link, { from: trunk.at(-1).to, trunk: [...trunk], weight: link === own.at(-1) ? 1 : 3 });
    }
  }
}

/** Has dagre order and place the frame's contents from left to right. Gives them in rows, from the top. */
function rowsOf(frame, pinsPorts = false) {
  const [entries, exits, links] = [frame.entries, frame.exits, frame.links].map((map) => [...map.values()]);
  const members = [...entries, ...frame.children, ...frame.junctions, ...exits];
  const names = new Map(members.map((member, n) => [member, `n${n}`]));
  const graph = new dagre.graphlib.Graph({ multigraph: true });
  graph.setGraph({ ranksep: 20, nodesep: 14, edgesep: 10 });
  for (const member of members) graph.setNode(names.get(member), { width: Math.max(member.width, member.typeWidth ?? 0), height: 10 });
  const ends = links.map((link, n) => ({ v: names.get(link.from), w: names.get(link.to), name: `e${n}` }));
  // Wide constants stand one above the other, where side by side they would set the width of the whole drawing.
  const wide = links.filter(({ from }) => from.thing?.floats && from.width > 80);
  for (const own of grouped(wide, (link) => link.to).values()) {
    own.forEach((link, n) => (link.rows = own.length > 2 && own.length < 9 ? own.length - n : 1));
  }
  links.forEach((link, n) => graph.setEdge(ends[n], { minlen: link.rows ?? 1, weight: link.weight ?? 1 }));
  const [sources, sinks] = [graph.sources(), graph.sinks()];
  const tie = (anchor, ports, loose, ordered) => {
    if (!ports.length) return;
    graph.setNode(anchor, { width: 1, height: 10 });
    for (const name of pinsPorts ? loose : []) graph.setEdge(...ordered(name), { weight: 0 });
    for (const port of ports) graph.setEdge(...ordered(names.get(port)), { weight: 100 });
  };
  tie("top", entries, sources, (name) => ["top", name]);
  tie("bottom", exits, sinks, (name) => [name, "bottom"]);
  dagre.layout(graph);

  const level = (member) => graph.node(names.get(member)).y;
  const levels = [...new Set(members.map(level))].sort((a, b) => a - b);
  const isAstray = entries.some((port) => level(port) !== levels[0]) || exits.some((port) => level(port) !== levels.at(-1));
  if (isAstray && !pinsPorts) return rowsOf(frame, true);
  const rows = new Map(levels.map((y, number) => [y, { number, members: [], gap: 0 }]));
  // Mirrored, since dagre tends to put what comes first at the right.
  for (const member of members) {
    Object.assign(member, { x: -graph.node(names.get(member)).x, row: rows.get(level(member)) });
    member.row.members.push(member);
  }
  links.forEach((link, n) => {
    link.bends = graph.edge(ends[n]).points.slice(1, -1).filter(({ y }) => rows.has(y)).map(({ x, y }) => ({ x: -x, row: rows.get(y) }));
  });
  return [...rows.values()];
}

const extent = (member) => member.height + (member.type ? TYPE_ROOM + (member.thing.isGroup ? 4 : 0) : 0);
const portOf = (member, ports, source) => (member[ports] ? member.x - member.width / 2 + member[ports].get(source).x : member.x);

const stopsOf = ({ source, from, bends, to }) =>
  [{ x: portOf(from, "exits", source), row: from.row }, ...bends, { x: portOf(to, "entries", source), row: to.row }];

function crossings(frame, links) {
  const arriving = links.filter((link) => link.to === frame).map((link) => stopsOf(link).slice(-2));
  const leaving = links.filter((link) => link.from === frame).map(stopsOf);
  const count = (all) => all.flatMap((a) => all.filter((b) => a[0].x < b[0].x && a[1].x > b[1].x)).length;
  return count(arriving) + count(leaving);
}

function mirror(frame) {
  const points = [...frame.links.values()].flatMap((link) => link.points);
  for (const spot of [...frame.children, ...frame.entries.values(), ...frame.exits.values(), ...points]) spot.x = frame.width - spot.x;
  for (const child of frame.children) if (child instanceof Frame) mirror(child);
}

/** Gives the frame its size, and its contents their places relative to its top left corner. */
function arrange(frame) {
  bundle(frame);
  const rows = frame.children.length ? rowsOf(frame) : [];
  const [members, links] = [rows.flatMap((row) => row.members), [...frame.links.values()]];
  const spots = [...members, ...links.flatMap((link) => link.bends)];
  const half = (spot) => Math.max(spot.width ?? 0, spot.typeWidth ?? 0) / 2;
  const left = Math.min(...spots.map((spot) => spot.x - half(spot)));
  const inner = spots.length ? Math.max(...spots.map((spot) => spot.x + half(spot))) - left : 1;
  const padding = frame.thing ? PADDING.x : 0;
  frame.tab = frame.thing && measureTab(frame.thing);
  frame.width = Math.max(inner + 2 * padding, frame.tab ? frame.tab.width + 14 : 0);
  for (const spot of spots) spot.x += (frame.width - inner) / 2 - left;

  // dagre knew nothing of the order of an inner frame's ports, so its mirror image may fit better.
  for (const inner of frame.children.filter((child) => child instanceof Frame)) {
    const before = crossings(inner, links);
    mirror(inner);
    if (crossings(inner, links) >= before) mirror(inner);
  }
  alignPorts(links.filter((link) => link.from.isPort).map((link) => [link.from, stopsOf(link)[1].x]));
  alignPorts(links.filter((link) => link.to.isPort).map((link) => [link.to, stopsOf(link).at(-2).x]));
  for (const link of links) link.stops = stopsOf(link);
  spreadArrivals(links);
  for (const { stops } of links) {
    stops.slice(1).forEach((stop, n) => (stops[n].row.gap = Math.max(stops[n].row.gap, Math.abs(stop.x - stops[n].x))));
  }
  let y = frame.thing ? PADDING.top + (rows[0].members.every((member) => member.isPort) ? -6 : 4) : 0;
  const fed = new Set(links.map((link) => link.to));
  for (const row of rows) {
    // A frame's title stands out above it.
    const start = y + (row.members.some((member) => member instanceof Frame) ? 14 : 0);
    Object.assign(row, { top: y, bottom: start + Math.max(...row.members.map(extent)) });
    // Beside something tall, a box stays near what it reads, or if that is nothing, near what reads it.
    const usual = Math.max(...row.members.map((member) => (member instanceof Frame ? 0 : extent(member))));
    for (const member of row.members) {
      const slack = member instanceof Frame ? 0 : member.type ? (usual - extent(member)) / 2 : 0;
      member.y = (fed.has(member) || member instanceof Frame ? start : row.bottom - usual) + slack + member.height / 2;
    }
    // An edge that goes far sideways needs more height to bend in.
    const isLast = rows[row.number + 1]?.members.every((member) => member.isPort) ?? true;
    y = row.bottom + (isLast ? 4 : 14) + Math.min(26, Math.sqrt(row.gap) * 1.7);
  }
  frame.height = y + (rows.at(-1)?.members.every((member) => member.isPort) ? 0 : PADDING.bottom);
  for (const link of links) link.points = route(link, frame);
}

/** Moves each port in line with its nearest link, where that is free. `wishes` are [port, x] pairs. */
function alignPorts(wishes) {
  for (const [port, own] of grouped(wishes, ([each]) => each)) {
    const [, x] = own.sort(([, a], [, b]) => Math.abs(a - port.x) - Math.abs(b - port.x))[0];
    const isFree = (other) => other === port || Math.abs(other.x - x) > other.width / 2 + 8;
    if (port.row.members.every(isFree)) port.x = x;
  }
}

/** Edges end side by side along the top of a box, in the order in which they arrive. */
function spreadArrivals(links) {
  for (const [box, own] of grouped(links, (link) => link.to)) {
    if (!box.results) continue;
    own.sort((a, b) => a.stops.at(-2).x - b.stops.at(-2).x);
    const reach = Math.max(0, box.width / 2 - 14);
    const gap = Math.min(12, (2 * reach) / Math.max(1, own.length - 1));
    own.forEach(({ stops }, n) => {
      const [low, high] = [box.x - reach + n * gap, box.x + reach - (own.length - 1 - n) * gap];
      stops.at(-1).x = Math.min(high, Math.max(low, stops.at(-2).x));
    });
  }
}

/** Straight down through each row, so that all bends lie in the gaps between rows. */
function route({ from, to, stops }, frame) {
  const points = stops.flatMap(({ x, row }) => [{ x, y: row.top }, { x, y: row.bottom }]);
  points[0].y = from.isPort ? 0 : from.isJunction ? from.row.bottom : from.y - from.height / 2 + extent(from);
  if (to.isPort) points.at(-1).y = frame.height;
  else if (!to.isJunction) points.at(-1).y = to.y - to.height / 2 - (to instanceof Frame ? 0 : 5);
  points.at(-2).y = Math.min(points.at(-2).y, points.at(-1).y);
  // Folded groups can read each other, and then one edge has to go back up.
  return to.row.number > from.row.number ? points : [...points.slice(0, 2), ...points.slice(-2)];
}

/** From coordinates in the frame, whose own place is known, to those of the whole drawing. */
function moveContents(frame) {
  const [dx, dy] = frame.thing ? [frame.x - frame.width / 2, frame.y - frame.height / 2] : [0, 0];
  for (const spot of [...frame.children, ...[...frame.links.values()].flatMap((link) => link.points)]) {
    Object.assign(spot, { x: spot.x + dx, y: spot.y + dy });
  }
}
