// One side of the page: draws a layout, and pans and zooms it.

const BADGES = { removed: "M-3 0h6", added: "M-3 0h6M0-3v6", changed: "M-3.5 1q1.75-3.5 3.5-1t3.5-1" };
const MARGIN = { x: 14, top: 56, bottom: 24 };

function rectangle(name, { width, height }, radius, grow = 0) {
  const [w, h] = [width + 2 * grow, height + 2 * grow];
  return svg("rect", { class: name, x: -w / 2, y: -h / 2, width: w, height: h, rx: radius + grow });
}

const at = ({ x, y }) => `translate(${x} ${y})`;

function drawBox(box, change, hottest) {
  const { thing, width, height } = box;
  const radius = thing.isGroup ? 8 : thing.role === "operation" ? 6 : height / 2;
  const classes = thing.isGroup ? `group ${thing.kind}` : `${thing.role} ${thing.python ? "python" : ""} ${change ? `marked ${change.status}` : ""}`;
  const name = thing.isGroup ? thing.title : thing.label;
  const element = svg("g", { class: `box ${classes}`, transform: at(box), role: "button", "aria-label": `${name} ${change?.status ?? ""}`.trim() },
    svg("title", {}, [name, thing.isGroup ? thing.note : thing.detail].filter((text, n) => text && !(n && text === name)).join("\n")),
    rectangle("ring", box, radius, 4),
    thing.isGroup && svg("rect", { class: "under", x: 5 - width / 2, y: 4 - height / 2, width: width - 10, height, rx: radius }),
    rectangle("body", box, radius));
  if (box.seconds) element.append(filled(rectangle("heat", box, radius), { opacity: 0.04 + (0.26 * box.seconds) / hottest }, []));
  const y = thing.isGroup ? -8 : 0;
  if (thing.isGroup) {
    const x = 27 - width / 2;
    element.append(
      svg("path", { class: "chevron", d: `M${x - 15} -12l4 4-4 4` }),
      svg("text", { class: "label", x, y }, box.label),
      svg("text", { class: "note", x, y: 10 }, box.note));
  } else {
    element.append(svg("text", { class: box.font, x: -box.countsWidth / 2, "text-anchor": "middle" }, box.label));
  }
  let right = width / 2 - 11;
  for (const [kind, text] of [...box.counts].reverse()) {
    element.append(svg("text", { class: `count ${kind}`, x: right, y, "text-anchor": "end" }, text));
    right -= textWidth(text, "count") + 7;
  }
  if (change) {
    const corner = at({ x: 1 - width / 2, y: 2 - height / 2 });
    element.append(svg("g", { class: "badge", transform: corner }, svg("circle", { r: 7.5 }), svg("path", { d: BADGES[change.status] })));
  }
  return element;
}

function drawTab(frame) {
  const { thing, tab } = frame;
  const left = frame.x - frame.width / 2;
  // As far left as keeps it clear of the edges that come in.
  const ports = [...frame.entries.values()].map(({ x }) => x).sort((a, b) => a - b);
  const isFree = (from) => from + tab.width < frame.width - 5 && ports.every((x) => x < from - 3 || x > from + tab.width + 3);
  const start = [7, ...ports.map((x) => x + 9)].find(isFree) ?? 7;
  const x = 21 - tab.width / 2;
  const centre = { x: left + start + tab.width / 2, y: frame.y - frame.height / 2 };
  return svg("g", { class: `tab ${thing.kind}`, transform: at(centre), role: "button", "aria-label": `Fold ${thing.title}` },
    svg("title", {}, `${thing.title} ${thing.note}`.trim()),
    rectangle("ring", tab, 6, 3),
    rectangle("body", tab, 6),
    svg("path", { class: "chevron", d: `M${x - 13} -1.5l3.5 3.5 3.5-3.5` }),
    svg("text", { class: "heading", x }, tab.title),
    tab.note && svg("text", { class: "note", x: x + tab.titleWidth + 6 }, tab.note));
}

function drawLink({ points, to }) {
  const curves = points.slice(1).map(({ x, y }, n) => {
    const from = points[n];
    const reach = y < from.y && x !== from.x ? 60 : (y - from.y) * 0.6;
    return x === from.x ? `V${y}` : `C${from.x} ${from.y + reach} ${x} ${y - reach} ${x} ${y}`;
  });
  const end = points.at(-1);
  return svg("g", { class: "edge" },
    svg("path", { d: `M${points[0].x} ${points[0].y}${curves.join("")}` }),
    to.results && svg("path", { class: "head", d: `M${end.x - 2.5} ${end.y - 1}h5l-2.5 4.5z` }));
}

/** On the stem that the edges from a box share. */
const drawType = (box) =>
  svg("g", { class: "edge", transform: at({ x: box.x, y: box.y - box.height / 2 + extent(box) - 7 }) },
    svg("title", {}, [...box.results.values()].join("\n")),
    svg("path", { d: "M0-12v5" }),
    svg("text", { class: "type", "text-anchor": "middle" }, box.type));

class Pane {
  /** `onPick` gets the item or the group that was clicked, or nothing for the background. */
  constructor(element, onPick) {
    this.element = element;
    this.heading = html("h2");
    this.scene = svg("g");
    this.canvas = svg("svg", { role: "group" }, this.scene);
    element.append(this.canvas, this.heading);
    this.camera = { x: 0, y: 0, scale: 1 };
    this.listen(onPick);
  }

  draw(label, sketch, open, changes) {
    const layout = (this.layout = layOut(sketch, open, changes));
    const hottest = Math.max(...layout.boxes.map((box) => box.seconds));
    this.canvas.setAttribute("aria-label", label);
    this.heading.replaceChildren(label, html("span", { class: "faint" }, counted(sketch.nodes.length, "node")));
    for (const box of layout.boxes) box.element = drawBox(box, changes.get(box.thing.id), hottest);
    for (const frame of layout.frames) frame.element = drawTab(frame);
    for (const link of layout.links) link.element = drawLink(link);
    this.shapes = [...layout.boxes, ...layout.frames];
    this.scene.replaceChildren(svg("g", {},
      layout.frames.map((frame) => filled(rectangle(`frame ${frame.thing.kind} ${frame.thing.path.length % 2 ? "inner" : ""}`, frame, 10), { transform: at(frame) }, [])),
      layout.links.map((link) => link.element),
      layout.boxes.filter((box) => box.type).map(drawType),
      this.shapes.map((shape) => shape.element)));
  }

  /** Gives the class `name` to the shapes whose keys are in the set, and takes it from the rest. */
  mark(name, keys) {
    for (const shape of this.shapes) shape.element.classList.toggle(name, keys.has(shape.thing.key));
    if (name !== "chosen") return;
    const near = this.layout.edges.filter(({ from, to }) => keys.has(from.thing.key) || keys.has(to.thing.key));
    const links = new Set(near.flatMap((edge) => edge.links).flatMap((link) => [link, ...(link.trunk ?? [])]));
    for (const link of this.layout.links) link.element.classList.toggle("near", links.has(link));
  }

  /** A pane that a narrow page hides has the size of the one shown. */
  get size() {
    const { clientWidth: width, clientHeight: height } = this.element.clientWidth ? this.element : this.element.parentElement;
    return { width, height };
  }

  get scaleAcross() {
    return (this.size.width - 2 * MARGIN.x) / this.layout.width;
  }

  get fittingScale() {
    return Math.min(this.scaleAcross, (this.size.height - MARGIN.top - MARGIN.bottom) / this.layout.height);
  }

  look(camera) {
    const { x, y, scale } = Object.assign(this.camera, camera);
    this.scene.setAttribute("transform", `translate(${x} ${y}) scale(${scale})`);
  }

  showTop(scale, height) {
    const { size, layout } = this;
    const spare = size.height - MARGIN.top - MARGIN.bottom - height * scale;
    const slack = size.width - layout.width * scale;
    // Too wide a drawing is centred on what is in view.
    const seen = layout.boxes.filter((box) => box.y * scale < size.height);
    const middle = seen.reduce((sum, box) => sum + box.x, 0) / (seen.length || 1);
    const x = slack >= 0 ? slack / 2 : Math.max(slack, Math.min(0, size.width / 2 - middle * scale));
    this.look({ scale, x, y: MARGIN.top + Math.max(0, spare / 3) });
  }

  pan(dx, dy) {
    const { size, layout, camera } = this;
    // Some of the drawing always stays in view.
    const within = (offset, extent, room) => Math.min(room - 60, Math.max(60 - extent * camera.scale, offset));
    this.look({ x: within(camera.x + dx, layout.width, size.width), y: within(camera.y + dy, layout.height, size.height) });
  }

  zoom(factor, x = this.size.width / 2, y = this.size.height / 2) {
    const scale = Math.min(3, Math.max(Math.min(0.1, this.fittingScale), this.camera.scale * factor));
    const ratio = scale / this.camera.scale;
    this.look({ scale, x: x - (x - this.camera.x) * ratio, y: y - (y - this.camera.y) * ratio });
  }

  /** Where the middle of a shape's top is on the screen. */
  locate(key) {
    const shape = this.shapes.find(({ thing }) => thing.key === key);
    const { x, y, scale } = this.camera;
    return shape && { x: x + shape.x * scale, y: y + (shape.y - shape.height / 2) * scale };
  }

  bring(key, target) {
    const now = this.locate(key);
    if (now) this.look({ x: this.camera.x + target.x - now.x, y: this.camera.y + target.y - now.y });
  }

  reveal(key) {
    const [now, { width, height }] = [this.locate(key), this.size];
    if (!now) return;
    const x = now.x < 70 || now.x > width - 70 ? width / 2 : now.x;
    this.bring(key, { x, y: now.y < 50 || now.y > height - 60 ? height * 0.4 : now.y });
    // No blank space at one side while something is cut off at the other.
    const slack = width - this.layout.width * this.camera.scale;
    this.look({ x: slack >= 0 ? slack / 2 : Math.max(slack - MARGIN.x, Math.min(MARGIN.x, this.camera.x)) });
  }

  listen(onPick) {
    const { canvas } = this;
    const pointers = new Map();
    let travelled = 0;
    const local = (event) => {
      const { left, top } = canvas.getBoundingClientRect();
      return { x: event.clientX - left, y: event.clientY - top };
    };
    canvas.addEventListener("pointerdown", (event) => {
      if (event.button) return;
      pointers.set(event.pointerId, local(event));
      travelled = 0;
    });
    window.addEventListener("pointermove", (event) => {
      const [old, now] = [pointers.get(event.pointerId), pointers.size && local(event)];
      if (!old) return;
      const other = [...pointers.values()].find((point) => point !== old);
      const distance = (a, b) => Math.hypot(a.x - b.x, a.y - b.y);
      pointers.set(event.pointerId, now);
      travelled += distance(old, now);
      if (travelled > 4) canvas.setPointerCapture(event.pointerId);
      canvas.classList.toggle("dragged", travelled > 4);
      if (other) this.zoom(distance(now, other) / (distance(old, other) || 1), other.x, other.y);
      else this.pan(now.x - old.x, now.y - old.y);
    });
    for (const type of ["pointerup", "pointercancel"]) {
      window.addEventListener(type, (event) => {
        pointers.delete(event.pointerId);
        canvas.classList.remove("dragged");
      });
    }
    canvas.addEventListener("click", (event) => {
      if (travelled <= 4) onPick(this.shapes.find((shape) => shape.element.contains(event.target))?.thing);
    });
    canvas.addEventListener("wheel", (event) => {
      // Inside a notebook, scrolling belongs to the notebook until the page is clicked.
      if (window.parent !== window && !document.hasFocus()) return;
      event.preventDefault();
      const [unit, { x, y }] = [event.deltaMode ? 16 : 1, local(event)];
      if (event.ctrlKey || event.metaKey) this.zoom(Math.exp(-Math.max(-30, Math.min(30, event.deltaY * unit)) / 120), x, y);
      else this.pan(-event.deltaX * unit, -event.deltaY * unit);
    }, { passive: false });
  }
}
