// The graph view, at #graph/GRAPH/MODE/ITEM. Its modes draw the tensors, draw the kernels, or list the tensors.

const MODES = { tensors: "Tensors", kernels: "Kernels", list: "List" };
const MOVING =
  "A dashed box stands for one that is far away. Click a box, drag or scroll to move, and hold Ctrl to zoom.";
const HELP = {
  tensors:
    "A strong box is stored in memory, and a pale one is fused into a kernel. Its corner has its line, with ∇ for a " +
    `gradient. An _ is an operand that comes by an arrow. Views are only in the list. ${MOVING}`,
  kernels: `Each box is a launch, with its mean time and its line. ∇ marks a gradient. ${MOVING}`,
  list: "Each row is a tensor, with its line. ∇ marks a gradient. Click one to see its kernel.",
};

const stepOf = (tensor) => tensor.storedBy ?? tensor.steps[0];
const opText = (tensor) => [tensor.op, tensor.detail].filter(Boolean).join(" ");

function tensorLook(graph, box) {
  const tensor = graph.tensors[box.item],
    [title, below, line] = box.lines ?? [];
  return {
    classes: (stepOf(tensor)?.kernel.kind ?? "other") + (tensor.storedBy || !tensor.steps.length ? ".stored" : ""),
    name: tensorName(tensor),
    title,
    below,
    corner: line && (tensor.origin < 0 ? "∇" : ":") + line,
  };
}

function stepLook(graph, box) {
  const step = graph.steps[box.item],
    time = step.time ? timeText(step.time / step.count) + " " : "";
  const trips = step.trips > 1 ? `${step.trips} × ` : "";
  return {
    classes: step.kernel.kind + ".stored",
    name: `k${step.id + 1}`,
    title: clipped(step.kernel.name.replace(/ #.*/, ""), 34),
    below: clipped(trips + time + placeText(originsOf(step)[0]), 34),
  };
}

function makeList(graph, mode) {
  const isOfSteps = mode == "kernels";
  const cellsOf = isOfSteps
    ? (step) => [
        `k${step.id + 1}`,
        kernelLabel(step.kernel),
        step.sources.map((source) => `k${source.id + 1}`).join(", "),
        placeText(originsOf(step)[0]),
      ]
    : (tensor) => [
        tensorName(tensor),
        `${opText(tensor)}(${tensor.sources.map(tensorName).join(", ")})`,
        `${tensor.dtype} ${tensor.shape}`,
        placeText(tensor.origin),
      ];
  const rows = (isOfSteps ? graph.steps : graph.tensors).map((item) =>
    h(
      "tr.mono",
      { onclick: () => go(link("graph", graph.id, mode, item.id)) },
      cellsOf(item).map((cell) => h("td", cell)),
    ),
  );
  const titles = isOfSteps ? ["Kernel", "Reads", "Line"] : ["Operation", "Type", "Line"];
  const element = h(
    "div.scroll#listing",
    h(
      "table",
      h(
        "thead",
        h(
          "tr",
          h("th", { style: "width: 70px" }),
          titles.map((title) => h("th", title)),
        ),
      ),
      h("tbody", rows),
    ),
  );
  return { element, pick: (item) => choose(element, rows[item]) };
}

function makePicture(graph, mode) {
  const drawing = drawings()[graph.id][mode];
  if (drawing?.width) {
    const look = (box) => (mode == "kernels" ? stepLook : tensorLook)(graph, box);
    return makeDrawing(drawing, look, (item) => go(link("graph", graph.id, mode, item ?? "")));
  }
  const list = makeList(graph, mode);
  if (drawing === false)
    list.element.prepend(h("p.padded.faint", "There was no room to draw this graph, so here it is as a list."));
  return list;
}

function tensorLinks(tensors, mode) {
  return tensors
    .slice(0, 60)
    .map((tensor) =>
      h(
        "div.cut.mono",
        h("a", { href: link("graph", tensor.graph.id, mode, tensor.id) }, tensorName(tensor)),
        ` ${opText(tensor)} `,
        h("span.faint", tensor.shape),
      ),
    );
}

const section = (title, content) => content.length > 0 && [h("h3", title), content];

function describeTensor(tensor, mode) {
  const origin = originOf(tensor.origin),
    from = tensor.origin < 0 ? "From the gradient of" : "From";
  const stepText = (step) => [kernelLink(step), speedFigures(step)];
  return [
    h("h2", `${tensorName(tensor)} = ${opText(tensor)}`),
    h("div.mono.faint", `${tensor.dtype} ${tensor.shape}`),
    origin && section(from, [h("div.mono", origin.operation), originLine(tensor.origin)]),
    tensor.storedBy && section("Stored by", stepText(tensor.storedBy)),
    section(
      "Fused into",
      tensor.steps
        .filter((step) => step != tensor.storedBy)
        .slice(0, 20)
        .map(stepText),
    ),
    section("Reads", tensorLinks(tensor.sources, mode)),
    section("Read by", tensorLinks(tensor.readers, mode)),
  ];
}

function describeStep(step) {
  return [
    h("h2", `k${step.id + 1}`),
    kernelLink(step),
    speedFigures(step),
    section("From", originsOf(step).map(originLine)),
    section("Stores", tensorLinks(step.outputs, "tensors")),
    section(
      "Fuses",
      tensorLinks(
        step.members.filter((t) => !t.isView && t.sources.length && !t.storedBy),
        "tensors",
      ),
    ),
  ];
}

function describeGraph(graph, mode) {
  const slowest = graph.steps
    .filter((step) => step.time)
    .sort((a, b) => b.time - a.time)
    .slice(0, 10);
  const address = (step) =>
    link("graph", graph.id, mode, mode == "kernels" ? step.id : (step.outputs.at(-1)?.id ?? ""));
  return [
    h("h2", graph.replayed ? "A recording of lg.jit" : "Computed on demand"),
    figures(
      [graph.tensors.length.toLocaleString("en"), "tensors"],
      [graph.launches.toLocaleString("en"), graph.launches == 1 ? "launch" : "launches"],
      graph.time && graph.count && [timeText(graph.time / graph.count), "a run"],
    ),
    originLine(graph.origin),
    section(
      "Slowest launches",
      slowest.map((step) =>
        h(
          "a.cut",
          { href: address(step), style: "display: block" },
          h("span.faint.percent", `${((100 * step.time) / graph.time).toFixed(1)}%`),
          kernelLabel(step.kernel),
        ),
      ),
    ),
    h("h3", "Reading it"),
    h("div.faint", HELP[mode]),
  ];
}

function graphItem(graph) {
  const runs = graph.count ? counted(graph.count, "run") : "never run";
  const cause = graph.replayed ? "jit" : originOf(graph.origin)?.operation;
  return h(
    "a.item",
    { href: link("graph", graph.id) },
    h("div.cut.mono", placeText(graph.origin) || "a job", cause && h("span.faint", " " + cause)),
    h(
      "div.cut.faint",
      [counted(graph.launches, "launch"), runs, graph.time && timeText(graph.time)].filter(Boolean).join(" · "),
    ),
    h("div.share", { style: `width: ${(100 * graph.time) / (totals.time || 1)}%` }),
  );
}

function graphView() {
  if (!graphs.length)
    return {
      element: h("p.empty", "The script computed nothing: a tensor is worked out only once it is read."),
      show() {},
    };
  const list = h("div.side.scroll#graphs", graphs.map(graphItem)),
    tabs = h("nav#modes");
  const stage = h("div.column"),
    inspector = h("div.scroll.padded#inspector"),
    pictures = new Map();
  let lastMode = "tensors";

  function show(id, mode, item) {
    const graph = graphs[id] ?? mainGraph;
    lastMode = mode = Object.hasOwn(MODES, mode) ? mode : lastMode;
    const isOfSteps = mode == "kernels",
      chosen = (isOfSteps ? graph.steps : graph.tensors)[item];
    const step = isOfSteps ? chosen : chosen && stepOf(chosen),
      tensor = isOfSteps ? chosen?.outputs.at(-1) : chosen;
    const key = link(graph.id, mode);
    if (!pictures.has(key)) pictures.set(key, makePicture(graph, mode));
    choose(list, list.children[graph.id]);
    fill(
      tabs,
      Object.entries(MODES).map(([name, title]) =>
        h(
          name == mode ? "a.chosen" : "a",
          { href: link("graph", graph.id, name, (name == "kernels" ? step : tensor)?.id ?? "") },
          title,
        ),
      ),
    );
    if (stage.firstChild != pictures.get(key).element) fill(stage, pictures.get(key).element);
    pictures.get(key).pick(chosen?.id, new Set(step && !isOfSteps ? step.members.map((member) => member.id) : []));
    fill(
      inspector,
      !chosen ? describeGraph(graph, mode) : isOfSteps ? describeStep(chosen) : describeTensor(chosen, mode),
    );
  }
  return { element: h("div.row", list, h("div.column", h("div.bar", tabs, legend()), stage), inspector), show };
}
