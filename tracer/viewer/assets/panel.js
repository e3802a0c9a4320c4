// The panel beside the graphs: a summary of the pass, or all that is known of the chosen node or group.
// `app` has what a click may do: choose(side, thing), show(view), toggle(side, group).

const GROUP_KINDS = {
  call: "A called function or a block.",
  check: "A run-time check, and what only it needs.",
  loop: "A loop.",
  branch: "A branch.",
  side: "One side of a branch.",
  repeat: "The same operations, repeated.",
  turn: "One turn of a repetition.",
  part: "Part of a long sequence.",
  kernel: "Compiled together, and run as one operator.",
  sweep: "Computed in one pass over memory, with no arrays in between.",
};
const ROLES = {
  input: "An input.",
  captured: "An input that the function reaches through its arguments or globals.",
  carried: "A value that the loop carries from step to step.",
  output: "A result.",
};
const MOST_ROWS = 200;

const section = (title, ...content) => content.flat().some(Boolean) && html("section", {}, html("h3", {}, title), ...content);
const row = (onclick, ...content) => html("button", { class: "row", onclick }, ...content);
const faint = (...content) => html("p", { class: "faint" }, ...content);
const chip = (status, text) => html("span", { class: `chip ${status}` }, `${SIGNS[status]} ${text}`);
const placeText = (place) => (place ? `${place.file}:${place.line}` : "");
const share = (seconds) => `${duration(seconds)} · ${Math.round((100 * seconds) / TOTAL_SECONDS)}%`;
const itemRow = (app, side, item, type = item.types[0]) =>
  row(() => app.choose(side, item), html("span", {}, item.label), html("code", {}, type));

function reasonRows(app, view, changes) {
  const sideOf = (change) => (change.status === "added" ? 1 : 0);
  const itemOf = (change) => view.sketch(sideOf(change)).byId.get(change.id);
  const groups = [...grouped(changes, (change) => change.reason.sentence)].sort(([, a], [, b]) => a[0].reason.step - b[0].reason.step);
  return groups.map(([sentence, own]) => {
    const example = own.find((change) => !itemOf(change).floats) ?? own[0];
    return row(() => app.choose(sideOf(example), itemOf(example)),
      html("span", {}, sentence), tallyElement(own), html("small", {}, some(own.map((change) => itemOf(change).op), 4)));
  });
}

/** The whole call: by line, and then what belongs to no line. */
function timeSection(app, view) {
  const sketch = view.sketch(1);
  if (!sketch.isTimed) return false;
  const longest = Math.max(...DATA.lines.map(([seconds]) => seconds), ...DATA.others.map(([, seconds]) => seconds));
  const timed = (element, seconds, ...content) => {
    const bar = html("span", { class: "bar" });
    bar.style.width = `${(100 * seconds) / longest}%`;
    return filled(element, { class: "row timed", "data-seconds": seconds }, [content[0], html("span", { class: "faint" }, share(seconds)), content[1], bar]);
  };
  const lines = DATA.lines.map(([seconds, ids]) => {
    const items = ids.map((id) => sketch.byId.get(id));
    const { place } = items[0];
    const places = some(items.filter((item) => !item.floats).map((item) => placeText(item.place)).filter(Boolean), 6);
    return timed(row(() => app.choose(1, items[0])), seconds,
      html("span", {}, place?.lines[place.line - place.first]?.trim() || items[0].label),
      html("small", {}, [places, some(mainOps(items), 3), items[0].python && "in Python"].filter(Boolean).join(" · ")));
  });
  return section("Where the time goes", faint(`A call takes ${duration(TOTAL_SECONDS)}.`), lines,
    DATA.others.map(([what, seconds]) => timed(html("div"), seconds, html("span", { class: "faint" }, what))));
}

function changeRows(app, view) {
  const all = [...view.changes.values()];
  const rows = all.slice(0, MOST_ROWS).map(({ id, status, reason }) => {
    const side = status === "added" ? 1 : 0;
    const item = view.sketch(side).byId.get(id);
    return row(() => app.choose(side, item), html("span", {}, item.label), chip(status, status), html("small", {}, reason.sentence));
  });
  return [...rows, all.length > MOST_ROWS && faint(`N goes on to the other ${number(all.length - MOST_ROWS)}.`)];
}

function computedRows(app, view) {
  const items = view.sketch(0).items.filter((item) => item.floats && item.python);
  return items.slice(0, MOST_ROWS).map((item) => itemRow(app, 0, item, placeText(item.place)));
}

function operatorTable(view) {
  const counts = [0, 1].map((side) => grouped(view.sketch(side).nodes, (item) => item.op));
  const rows = [...new Set(counts.flatMap((byOp) => [...byOp.keys()]))].map((op) => [op, ...counts.map((byOp) => byOp.get(op)?.length ?? 0)]);
  rows.sort(([, a, b], [, c, d]) => Math.abs(c - d) - Math.abs(a - b) || d - b);
  return rows.length > 0 && html("table", {},
    html("tr", {}, ["", "Before", "After", ""].map((title) => html("th", {}, title))),
    rows.map(([op, before, after]) => {
      const status = after < before ? "removed" : "added";
      return html("tr", {}, [op, number(before), number(after)].map((text) => html("td", {}, text)),
        html("td", { class: `tone ${status}` }, after !== before && SIGNS[status] + number(Math.abs(after - before))));
    }));
}

function fusionSummary(app, view) {
  const sketch = view.sketch(1);
  const operations = (items) => items.filter((item) => item.role === "operation");
  const kernels = [...sketch.groups.values()].filter((group) => group.kind === "kernel");
  kernels.sort((a, b) => a.title.localeCompare(b.title, "en", { numeric: true }));
  const fused = kernels.reduce((sum, kernel) => sum + operations(sketch.inside(kernel)).length, 0);
  const products = sketch.nodes.filter((item) => item.op === "matmul" && !item.path.some((group) => group.kind === "kernel"));
  const beside = products.length ? `, beside ${counted(products.length, "matrix product")}` : "";
  return [
    html("h2", {}, view.name),
    faint(`${counted(fused, "operation")} in ${counted(kernels.length, "kernel")}${beside}.`),
    timeSection(app, view),
    section("Kernels", kernels.slice(0, 200).map((kernel) => {
      const own = operations(sketch.inside(kernel));
      return row(() => app.choose(1, kernel), html("span", {}, kernel.title),
        html("span", { class: "faint" }, counted(own.length, "operation")), html("small", {}, some(mainOps(own), 5)));
    })),
  ];
}

function summary(app, view) {
  if (view.kind === "fused") return fusionSummary(app, view);
  const changes = [...view.changes.values()];
  const [before, after] = [0, 1].map((side) => view.sketch(side).nodes.length);
  const passes = DATA.steps.length;
  const about = view.kind === "pass" ? `Pass ${VIEWS.indexOf(view)} of ${passes}, ${view.name}.`
    : IS_PAIR ? "Nodes are matched by structure." : DATA.last ? `After ${counted(DATA.last, "pass")}.` : "No pass changed the graph.";
  return [
    html("h2", {}, `${number(before)} → ${counted(after, "node")}`),
    faint(about, !changes.length && (view.kind === "pass" || DATA.last > 0) && !(IS_PAIR && DATA.remark) && " Nothing differs."),
    view.kind === "overall" && DATA.remark && faint(DATA.remark),
    changes.length > 0 && html("div", { class: "chips" }, tally(changes).map(([status, count]) => chip(status, `${number(count)} ${status}`))),
    timeSection(app, view),
    IS_PAIR ? section("Differences", changeRows(app, view)) : section("Why", reasonRows(app, view, changes)),
    view.kind === "overall" && section("Computed by Python", computedRows(app, view)),
    section("Operators", operatorTable(view)),
  ];
}

function sourceElement(place) {
  const indent = Math.min(...place.lines.filter(Boolean).map((line) => line.search(/\S/)));
  return html("div", { class: "source" },
    html("div", { class: "file" }, placeText(place)),
    place.lines.map((line, n) => line &&
      html("div", { class: place.first + n === place.line ? "line here" : "line" }, html("span", {}, place.first + n), html("code", {}, line.slice(indent)))));
}

function reasonElement(app, change) {
  const { step, rule, sentence } = change.reason;
  const pass = VIEWS[step + 1];
  return html("div", { class: `reason ${change.status}` },
    html("p", {}, sentence),
    !IS_PAIR && faint(html("button", { class: "link", onclick: () => app.show(pass) }, `Pass ${step + 1}, ${pass.name}`), rule !== pass.name && html("code", {}, rule)));
}

function facts(pairs) {
  const known = pairs.filter(([, value]) => value);
  return known.length > 0 && html("dl", { class: "facts" }, known.map(([name, value]) => [html("dt", {}, name), html("dd", {}, value)]));
}

function heading(app, title, change) {
  const cross = svg("svg", { class: "icon", viewBox: "0 0 16 16" }, svg("path", { d: "m4 4 8 8m0-8-8 8" }));
  return html("h2", {}, html("span", {}, title), change && chip(change.status, change.status),
    html("button", { class: "tool", "aria-label": "Back to the summary", title: "Back to the summary (Esc)", onclick: () => app.choose() }, cross));
}

function itemDetails(app, view, side, item) {
  const [sketch, change] = [view.sketch(side), view.changes.get(item.id)];
  const others = counterparts(view, side, item);
  const seconds = sketch.seconds(item);
  const other = change?.status === "changed" ? others[0] : undefined;
  const line = sketch.isTimed && DATA.lines.find(([, ids]) => ids[0] === item.id);
  const relation = { removed: "Replaced by", added: "In place of" }[change?.status] ?? "On the other side";
  return [
    heading(app, item.isNode ? item.op : item.name, change),
    faint(item.op === "initializer" ? "An initializer." : ROLES[item.role] ?? [view.labels[side], ...sketch.pathTo(item)].join(" › ")),
    item.python && html("p", {}, item.python),
    change && section("Why", reasonElement(app, change)),
    item.place && section("Source", sourceElement(item.place)),
    section(relation, others.length ? others.map((twin) => itemRow(app, 1 - side, twin)) : faint("Nothing.")),
    section("Details", facts([
      ["Time", seconds && share(seconds)],
      ["Its line", line && line[0] > seconds * 1.001 && share(line[0])],
      ["Name", item.isNode && item.name],
      ["Result", item.types.join(", ")],
      [item.floats ? "Value" : "Attributes", item.detail],
      [side ? "Was" : "Becomes", other && other.detail !== item.detail && (other.detail || "none")],
    ])),
    section("Reads", item.inputs.slice(0, 50).map(([id, type]) => itemRow(app, side, sketch.byId.get(id), type))),
  ];
}

function groupDetails(app, view, side, group) {
  const sketch = view.sketch(side);
  const items = sketch.inside(group);
  const seconds = sketch.seconds(group);
  const nodes = items.filter((item) => item.isNode);
  const own = nodes.filter((item) => item.place && !item.floats);
  const hottest = seconds && own.reduce((a, b) => (sketch.seconds(b) > sketch.seconds(a) ? b : a), own[0]);
  const place = ((group.kind === "sweep" && hottest) || (own.find((item) => group.key.endsWith(`/${item.id}`)) ?? own.find((item) => item.path.at(-1) === group) ?? own[0]))?.place;
  const ops = [...grouped(nodes, (item) => item.op)].sort(([, a], [, b]) => b.length - a.length);
  return [
    heading(app, sketch.titleOf(group)),
    faint([view.labels[side], ...sketch.pathTo(group)].join(" › ")),
    faint(GROUP_KINDS[group.kind], " ", html("button", { class: "link", onclick: () => app.toggle(side, group) }, app.open.has(group.key) ? "Fold" : "Unfold")),
    place && section("Source", sourceElement(place)),
    section("Details", facts([["Time", seconds && share(seconds)], [group.kind === "call" ? "Called at" : "Runs", group.note], ["Nodes", number(nodes.length)]])),
    section("Why it changed", reasonRows(app, view, items.map((item) => view.changes.get(item.id)).filter(Boolean))),
    section("Operators", ops.map(([op, all]) => row(() => app.choose(side, all[0]), html("span", {}, op), html("span", { class: "faint" }, number(all.length))))),
  ];
}

function fillPanel(app) {
  const { view, side, chosen } = app;
  const content = !chosen ? summary(app, view) : (chosen.isGroup ? groupDetails : itemDetails)(app, view, side, chosen);
  byId("panel").replaceChildren(...content.filter(Boolean));
  byId("panel").scrollTop = 0;
}
