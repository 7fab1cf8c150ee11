// A graph that Graphviz has laid out, to pan and zoom. `look(box)` gives a box's classes and its three texts.

function drawBox(box, { classes, name, title, below, corner }) {
  const { x, y, width, height } = box;
  const texts = box.stands_in
    ? h("text.faint", { x: width / 2, y: 13, "text-anchor": "middle" }, name)
    : [
        h("text", { x: 6, y: 15 }, title),
        h("text.faint", { x: 6, y: 29 }, below),
        corner && h("text.faint", { x: width - 5, y: 15, "text-anchor": "end" }, corner),
      ];
  const place = { transform: `translate(${x - width / 2} ${y - height / 2})`, "data-item": box.item };
  return h(
    `g.box.${classes}${box.stands_in ? ".stand-in" : ""}`,
    place,
    h("rect", { width, height, rx: box.stands_in ? 9 : 4 }),
    texts,
  );
}

const drawEdge = ([, , x, y, ...curve]) =>
  h("path", { d: `M${x} ${y}C${curve.join(" ")}`, "marker-end": "url(#arrow)" });

// The whole drawing in small, with a frame around what is in sight.
function makeOverview(drawing, look) {
  const scale = Math.min(130 / drawing.width, 420 / drawing.height);
  const size = { width: Math.max(drawing.width * scale, 40), height: Math.max(drawing.height * scale, 40) };
  const [sx, sy] = [size.width / drawing.width, size.height / drawing.height];
  const canvas = h("canvas#overview", size),
    boxes = h("canvas", size),
    pen = boxes.getContext("2d");
  const colours = palette();
  for (const box of drawing.boxes) {
    pen.fillStyle = colours[look(box).classes.split(".")[0]];
    pen.fillRect(
      (box.x - box.width / 2) * sx,
      (box.y - box.height / 2) * sy,
      Math.max(box.width * sx, 1),
      Math.max(box.height * sy, 1),
    );
  }
  function frame(x, y, width, height) {
    const pen = canvas.getContext("2d");
    canvas.hidden = x <= 0 && y <= 0 && x + width >= drawing.width && y + height >= drawing.height;
    pen.clearRect(0, 0, size.width, size.height);
    pen.drawImage(boxes, 0, 0);
    pen.strokeStyle = colour("ink");
    pen.strokeRect(x * sx, y * sy, Math.max(width * sx, 3), Math.max(height * sy, 3));
  }
  function pointAt(event) {
    const { left, top } = canvas.getBoundingClientRect();
    return [(event.clientX - left) / sx, (event.clientY - top) / sy];
  }
  return { canvas, frame, pointAt };
}

function makeDrawing(drawing, look, onPick) {
  const boxes = [],
    edges = [],
    boxLayer = h("g"),
    edgeLayer = h("g"); // each is made when it first comes into sight
  const arrow = h(
    "marker#arrow",
    {
      viewBox: "0 0 6 6",
      refX: 6,
      refY: 3,
      markerWidth: 6,
      markerHeight: 6,
      markerUnits: "userSpaceOnUse",
      orient: "auto",
    },
    h("path", { d: "M0 0L6 3L0 6z" }),
  );
  const scene = h("g", edgeLayer, boxLayer),
    svg = h("svg", arrow, scene),
    overview = makeOverview(drawing, look);
  const button = (label, title, onclick) => h("button", { title, onclick }, label);
  const element = h(
    "div#drawing",
    svg,
    overview.canvas,
    h(
      "div#zoom",
      button("+", "Zoom in", () => show(x, y, scale * 1.4)),
      button("−", "Zoom out", () => show(x, y, scale / 1.4)),
      button("Fit", "Show all of it", () => show(drawing.width / 2, drawing.height / 2, fittingScale())),
    ),
  );
  let x, y, scale; // the point in the middle
  let picked = { fellows: new Set() };

  const fittingScale = () =>
    Math.min(1.25, (element.clientWidth - 40) / drawing.width, (element.clientHeight - 40) / drawing.height);
  const clamp = (value, least, most) => Math.max(least, Math.min(value, most));

  function mark() {
    const isPicked = (i) => drawing.boxes[i].item == picked.item;
    boxes.forEach((element, i) => {
      element.classList.toggle("lit", picked.fellows.has(drawing.boxes[i].item) && !drawing.boxes[i].stands_in);
      element.classList.toggle("chosen", isPicked(i));
    });
    edges.forEach((element, i) => element.classList.toggle("lit", drawing.edges[i].slice(0, 2).some(isPicked)));
  }

  function reveal(across, down) {
    const isNear = (box) => Math.abs(box.x - x) < across && Math.abs(box.y - y) < down,
      made = boxLayer.childElementCount;
    drawing.boxes.forEach(
      (box, i) => !boxes[i] && isNear(box) && boxLayer.append((boxes[i] = drawBox(box, look(box)))),
    );
    if (boxLayer.childElementCount == made) return;
    drawing.edges.forEach(
      (edge, i) => !edges[i] && (boxes[edge[0]] || boxes[edge[1]]) && edgeLayer.append((edges[i] = drawEdge(edge))),
    );
    mark();
  }

  function show(newX, newY, newScale) {
    const { clientWidth: width, clientHeight: height } = element;
    if (!width) return;
    [x, y, scale] = [
      clamp(newX, 0, drawing.width),
      clamp(newY, 0, drawing.height),
      clamp(newScale, fittingScale() / 2, 3),
    ];
    scene.setAttribute("transform", `translate(${width / 2 - x * scale} ${height / 2 - y * scale}) scale(${scale})`);
    reveal(width / scale, height / scale);
    overview.frame(x - width / 2 / scale, y - height / 2 / scale, width / scale, height / scale);
  }

  function showStart() {
    if (fittingScale() > 0.6) return show(drawing.width / 2, drawing.height / 2, fittingScale());
    const { clientWidth: width, clientHeight: height } = element;
    const xs = drawing.boxes.flatMap((box) => (box.y < height ? [box.x] : [])).sort((a, b) => a - b);
    const middle = clamp(xs[xs.length >> 1], width / 2 - 20, drawing.width - width / 2 + 20);
    show(drawing.width < width ? drawing.width / 2 : middle, height / 2 - 20, 1);
  }

  svg.addEventListener(
    "wheel",
    (event) => {
      event.preventDefault();
      if (!event.ctrlKey && !event.metaKey) return show(x + event.deltaX / scale, y + event.deltaY / scale, scale);
      const { left, top, width, height } = element.getBoundingClientRect();
      const next = clamp(scale * clamp(zoomOf(event), 0.7, 1.4), fittingScale() / 2, 3),
        shift = 1 / scale - 1 / next;
      show(x + (event.clientX - left - width / 2) * shift, y + (event.clientY - top - height / 2) * shift, next);
    },
    { passive: false },
  );
  onDrag(
    svg,
    (dx, dy) => show(x - dx / scale, y - dy / scale, scale),
    (event) => onPick(event.target.closest(".box")?.dataset.item),
  );
  const jump = (event) => show(...overview.pointAt(event), scale);
  onDrag(overview.canvas, (dx, dy, event) => jump(event), jump);
  new ResizeObserver(() => scale && show(x, y, scale)).observe(element);

  // Marks an item, its edges and its fellows, and moves to it unless it is in sight.
  function pick(item, fellows) {
    if (!scale) showStart();
    picked = { item, fellows };
    mark();
    const own = drawing.boxes.filter((box) => !box.stands_in);
    const box = own.find((box) => box.item == item) ?? own.findLast((box) => fellows.has(box.item));
    const isFar =
      box &&
      (Math.abs(box.x - x) * scale > element.clientWidth / 2 || Math.abs(box.y - y) * scale > element.clientHeight / 2);
    if (isFar) show(box.x, box.y, Math.max(scale, 0.8));
  }
  return { element, pick };
}
