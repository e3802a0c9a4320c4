// The page's state, and what changes it: tabs, clicks, search and keys.

const FIRST_BOXES = 26;
// dagre's time grows fast with the size of a drawing, and it runs out of stack on a long chain.
const MOST_BOXES = 400;
const SMALLEST_READABLE_SCALE = 0.85;

class App {
  constructor() {
    this.open = new Set();
    this.side = 0;
    this.matches = [];
    this.panes = ["before", "after"].map((id, side) => new Pane(byId(id), (thing) => this.pick(side, thing)));
    this.tabs = VIEWS.map((view, n) =>
      html("button", { role: "tab", onclick: () => this.show(view) },
        view.kind === "pass" && html("span", { class: "number" }, n), view.name,
        view.kind === "pass" && tallyElement([...view.changes.values()])));
    byId("steps").append(...this.tabs);
    // These have groups of their own. Every other sketch inherits its groups from one of them.
    const roots = [0, IS_PAIR && 1, DATA.fused && "fused", DATA.sketches[DATA.last + 1] && DATA.last + 1];
    for (const position of roots.filter((each) => each || each === 0)) unfoldWithin(sketchAt(position), this.open, FIRST_BOXES);
    this.show(TOTAL_SECONDS && DATA.fused ? VIEWS.at(-1) : VIEWS[0]);
  }

  show(view) {
    if (!view) return;
    const key = this.chosen?.key;
    this.view = view;
    this.tabs.forEach((tab, n) => tab.setAttribute("aria-selected", VIEWS[n] === view));
    const tab = this.tabs[VIEWS.indexOf(view)];
    byId("steps").scrollTop += tab.getBoundingClientRect().top - byId("steps").getBoundingClientRect().top - tab.clientHeight;
    byId("previous").disabled = view === VIEWS[0];
    byId("next").disabled = view === VIEWS.at(-1);
    if (this.isTooLarge(this.open)) this.open.clear();
    this.activate(view.kind === "fused" ? 1 : this.side);
    this.draw();
    this.frame(SMALLEST_READABLE_SCALE);
    this.search(false);
    // The choice follows its node from pass to pass.
    const side = [this.side, 1 - this.side].find((each) => key && view.sketch(each).find(key));
    this.choose(side, side === undefined ? undefined : view.sketch(side).find(key));
    if (!this.chosen && view.kind === "pass") this.revealFirstChange();
  }

  step(way) {
    this.show(VIEWS[VIEWS.indexOf(this.view) + way]);
  }

  revealFirstChange() {
    const [side, item] = this.changed()[0] ?? [];
    if (!item) return;
    this.panes[side].reveal(shownAs(item, this.open).key);
    // The two sides of one pass are so alike that the same view suits both.
    this.panes[1 - side].look(this.panes[side].camera);
    const [twin] = counterparts(this.view, side, item);
    if (twin) this.panes[1 - side].reveal(shownAs(twin, this.open).key);
  }

  draw() {
    this.panes.forEach((pane, side) => pane.draw(this.view.labels[side], this.view.sketch(side), this.open, this.view.changes));
  }

  /** Both sides at one scale, from the top. */
  frame(smallest) {
    const [whole, across] = ["fittingScale", "scaleAcross"].map((name) => Math.min(...this.panes.map((pane) => pane[name])));
    // Text may shrink a little more to show everything, or at least the whole width.
    const scale = whole > 0.9 * smallest ? Math.min(1.25, whole) : across > 0.8 * smallest ? Math.min(smallest, across) : smallest;
    const height = Math.max(...this.panes.map((pane) => pane.layout.height));
    for (const pane of this.panes) pane.showTop(scale, height);
  }

  activate(side) {
    this.side = side;
    this.panes.forEach((pane, each) => pane.element.classList.toggle("active", each === side));
    byId("swap").textContent = side ? `← ${this.view.labels[0]}` : `${this.view.labels[1]} →`;
  }

  isTooLarge(open) {
    return [0, 1].some((side) => this.view.sketch(side).visible(open).length > MOST_BOXES);
  }

  /** Draws with other groups open, keeping the shape with the key `anchor` where it is. */
  refold(open, anchor) {
    byId("notice").textContent = this.isTooLarge(open) ? "That is too much to draw at once. Unfold single groups, or search." : "";
    if (byId("notice").textContent) return;
    const places = this.panes.map((pane) => anchor && pane.locate(anchor));
    this.open = open;
    this.draw();
    if (anchor) this.panes.forEach((pane, side) => (places[side] ? pane.bring(anchor, places[side]) : pane.pan(0, 0)));
    else this.frame(SMALLEST_READABLE_SCALE);
    this.mark();
  }

  toggle(side, group) {
    const open = new Set(this.open);
    if (!open.delete(group.key)) open.add(group.key);
    this.refold(open, group.key);
    this.choose(side, group);
  }

  unfoldLevel() {
    const folded = [0, 1].flatMap((side) => this.view.sketch(side).visible(this.open)).filter((thing) => thing.isGroup);
    this.refold(new Set([...this.open, ...folded.map((group) => group.key)]));
  }

  foldLevel() {
    const shown = this.panes.flatMap((pane) => pane.layout.frames.map((frame) => frame.thing));
    const outer = new Set(shown.flatMap((group) => group.path.map(({ key }) => key)));
    this.refold(outer);
  }

  pick(side, thing) {
    if (thing?.isGroup) this.toggle(side, thing);
    else this.choose(side, thing);
  }

  /** Selects a thing, and unfolds and pans until it and its counterparts can be seen. With none, shows the summary. */
  choose(side = this.side, thing = undefined) {
    this.chosen = thing;
    this.activate(side);
    this.twins = thing ? counterparts(this.view, side, thing) : [];
    const hidden = (each, pane) => each && !pane.locate(each.key);
    // A group with many sources marks the boxes that hold them, and unfolds none.
    const twin = thing?.isGroup && !this.twins[0]?.isGroup ? undefined : this.twins[0];
    const needed = [[thing, side], [twin, 1 - side]].filter(([each, at]) => hidden(each, this.panes[at]));
    if (needed.length) {
      const keys = [thing, twin].flatMap((each) => each?.path.map(({ key }) => key) ?? []);
      const wider = new Set([...this.open, ...keys]);
      this.refold(this.isTooLarge(wider) ? new Set(keys) : wider, thing.key);
    }
    this.revealChoice();
    this.mark();
    fillPanel(this);
  }

  revealChoice() {
    const { chosen, side } = this;
    if (!chosen) return;
    this.panes[side].reveal(shownAs(chosen, this.open).key);
    const near = [...this.twins, ...this.twins.slice(0, 1).map((twin) => shownAs(twin, this.open)), ...[...chosen.path].reverse()];
    const nearby = near.find(({ key }) => this.panes[1 - side].locate(key));
    if (nearby) this.panes[1 - side].reveal(nearby.key);
  }

  mark() {
    const keysOf = (things) => new Set(things.flatMap((thing) => [thing.key, shownAs(thing, this.open).key]));
    this.panes.forEach((pane, side) => {
      pane.mark("chosen", keysOf(side === this.side && this.chosen ? [this.chosen] : []));
      pane.mark("twin", keysOf(side === this.side ? [] : this.twins ?? []));
      pane.mark("match", keysOf(this.matches.filter(([each]) => each === side).map(([, thing]) => thing)));
      pane.element.classList.toggle("searching", this.matches.length > 0);
    });
  }

  /** Chooses the [side, thing] pair after or before the present choice, and gives its position. */
  cycle(pairs, way) {
    const now = pairs.findIndex(([side, thing]) => side === this.side && thing.key === this.chosen?.key);
    const next = now < 0 ? (way > 0 ? 0 : pairs.length - 1) : (now + way + pairs.length) % pairs.length;
    if (pairs.length) this.choose(...pairs[next]);
    return next;
  }

  changed() {
    const pairs = [...this.view.changes.values()].map(({ id, status }) => [status === "added" ? 1 : 0, id]);
    const all = pairs.map(([side, id]) => [side, this.view.sketch(side).byId.get(id)]);
    // A constant mostly just comes or goes with the node that reads it.
    const main = all.filter(([, item]) => !item.floats || this.view.changes.get(item.id).status === "changed");
    return main.length ? main : all;
  }

  /** Goes to the nearest change after or before the present choice, in running order. */
  nextChange(way) {
    const pairs = this.changed();
    if (!this.chosen || !pairs.length) return this.cycle(pairs, way);
    const [before, after] = [0, 1].map((side) => this.view.sketch(side).items);
    // One order for both sides: what only the second has goes after what it replaces, or else what it follows there.
    const order = new Map(before.map((item, n) => [item.id, n]));
    let last = -1;
    for (const { id } of after) {
      const replaced = this.view.changes.get(id)?.counterparts.map((other) => order.get(other) ?? -1) ?? [];
      last = order.get(id) ?? Math.max(last, ...replaced) + 1 / (after.length + 1);
      order.set(id, last);
    }
    const own = this.view.sketch(this.side).inside(this.chosen);
    const here = order.get((own.find((item) => !item.floats) ?? own[0]).id) - (this.chosen.isGroup && way > 0 ? 1e-9 : 0);
    pairs.sort(([, a], [, b]) => way * (order.get(a.id) - order.get(b.id)));
    this.choose(...(pairs.find(([, item]) => way * (order.get(item.id) - here) > 0) ?? pairs[0]));
  }

  walk(way) {
    const boxes = [...this.panes[this.side].layout.boxes].sort((a, b) => a.y - b.y || a.x - b.x);
    const things = [...new Set(boxes.map((box) => box.thing))];
    const first = this.chosen?.isGroup && things.find((thing) => thing.path.includes(this.chosen));
    if (first) this.choose(this.side, first);
    else this.cycle(things.map((thing) => [this.side, thing]), way);
  }

  swap() {
    this.choose(1 - this.side, this.twins[0]);
  }

  search(marks = true) {
    const query = byId("search").value.trim().toLowerCase();
    const has = (...texts) => texts.some((text) => text?.toLowerCase().includes(query));
    const find = (test) => [0, 1].flatMap((side) => {
      const sketch = this.view.sketch(side);
      return [...sketch.groups.values(), ...sketch.items].filter(test).map((thing) => [side, thing]);
    });
    // Names come first: a search for `exp` should not light up every node on the line that holds one.
    this.matches = query ? find((thing) => has(thing.title, thing.op, thing.label, thing.name)) : [];
    if (query && !this.matches.length) {
      this.matches = find(({ place, detail, types = [] }) => has(detail, ...types, placeText(place), place?.lines[place.line - place.first]));
    }
    byId("found").textContent = query ? (this.matches.length ? number(this.matches.length) : "None") : "";
    if (marks) this.mark();
  }

  nextMatch(way) {
    if (this.matches.length) byId("found").textContent = `${number(this.cycle(this.matches, way) + 1)} of ${number(this.matches.length)}`;
  }
}

function switchTheme() {
  const { dataset } = document.documentElement;
  const isDark = dataset.theme ? dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  dataset.theme = isDark ? "light" : "dark";
}

function listen(app) {
  const zoom = (factor) => app.panes.forEach((pane) => pane.zoom(factor));
  const buttons = {
    previous: () => app.step(-1),
    next: () => app.step(1),
    "zoom-in": () => zoom(1.25),
    "zoom-out": () => zoom(0.8),
    fit: () => app.frame(0.01),
    fold: () => app.foldLevel(),
    unfold: () => app.unfoldLevel(),
    swap: () => app.swap(),
    theme: switchTheme,
    help: () => byId("keys").showModal(),
    keys: () => byId("keys").close(),
    notice: () => byId("notice").replaceChildren(),
  };
  for (const [id, action] of Object.entries(buttons)) byId(id).addEventListener("click", action);

  const clear = () => {
    byId("search").value = byId("notice").textContent = "";
    byId("search").blur();
    app.search();
  };
  byId("search").addEventListener("input", () => app.search());
  byId("search").addEventListener("keydown", (event) => {
    if (event.key === "Enter" && app.matches.length) {
      app.nextMatch(event.shiftKey ? -1 : 1);
      byId("search").blur();
    }
    if (event.key === "Escape") clear();
    event.stopPropagation();
  });

  const keys = new Map(Object.entries({
    arrowleft: buttons.previous,
    arrowright: buttons.next,
    arrowup: () => app.walk(-1),
    arrowdown: () => app.walk(1),
    n: () => app.nextChange(1),
    p: () => app.nextChange(-1),
    s: buttons.swap,
    t: buttons.theme,
    enter: (event) => {
      const isMatch = app.matches.some(([, thing]) => thing === app.chosen);
      if (isMatch) app.nextMatch(event.shiftKey ? -1 : 1);
      else if (app.chosen?.isGroup) app.toggle(app.side, app.chosen);
    },
    backspace: () => app.chosen?.path.length && app.toggle(app.side, app.chosen.path.at(-1)),
    escape: () => (clear(), app.choose()),
    "[": buttons.fold,
    "]": buttons.unfold,
    "+": buttons["zoom-in"],
    "=": buttons["zoom-in"],
    "-": buttons["zoom-out"],
    0: buttons.fit,
    "/": () => (byId("search").focus(), byId("search").select()),
    "?": buttons.help,
  }));
  const pans = new Map(Object.entries({ ArrowLeft: [80, 0], ArrowRight: [-80, 0], ArrowUp: [0, 80], ArrowDown: [0, -80] }));
  document.addEventListener("keydown", (event) => {
    const pressesButton = event.key === "Enter" && event.target.closest("button");
    if (event.ctrlKey || event.metaKey || event.altKey || pressesButton || byId("keys").open) return;
    const pan = event.shiftKey && pans.get(event.key);
    const action = pan ? () => app.panes.forEach((pane) => pane.pan(...pan)) : keys.get(event.key.toLowerCase());
    if (!action) return;
    event.preventDefault();
    // A button that was clicked earlier must not take the Enter that is meant for the graph.
    document.activeElement?.blur();
    action(event);
  });

  let width = byId("panes").clientWidth;
  new ResizeObserver(() => {
    if (width !== (width = byId("panes").clientWidth)) app.frame(SMALLEST_READABLE_SCALE);
    app.revealChoice();
  }).observe(byId("panes"));
}

byId("steps").parentElement.classList.toggle("single", VIEWS.length === 1);
byId("title").textContent = DATA.title;
byId("subtitle").textContent = DATA.subtitle;
listen(new App());
