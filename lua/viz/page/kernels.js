// The kernels view, at #kernels/KERNEL/TAB/STEP.

const TABS = { steps: "Rewrite steps", source: "Source" };
const COLUMNS = {
  time: ["Time", timeText, 66],
  count: ["Launches", (count) => count.toLocaleString("en"), 74],
  gflops: ["GFLOPS", rateText, 64],
  gbs: ["GB/s", rateText, 52],
};
const C_WORDS =
  /(\b(?:for|if|else|while|return|void|const|char|int)\b)|(\bb\d+\b|\bscratch\b)|(\b\d[\w.]*(?:(?<=[pe])[-+]\d+f?)?)/g;

const batchingRule = once(() => rules().push(["share one launch with kernels of other lengths"]) - 1);

// Each phase is { title, steps, skipped }, and each step is [rule, before, after, matched].
function phasesOf(kernel) {
  const step = greatest(kernel.steps, (each) => each.time),
    members = new Set(step?.members.map((tensor) => tensor.id));
  const onTensors = (step?.graph.rules ?? []).filter(([tensor]) => members.has(tensor));
  const phases = [
    { title: "Tensors", steps: onTensors.map(([, rule, before, after]) => [rule, before, after, before]) },
  ];
  // Several histories are those of a loop's stages, or else of like kernels, for which the first one stands.
  const hasStages = terms()[kernel.term]?.[0] == "stages";
  const parts = (hasStages ? kernel.histories : kernel.histories.slice(0, 1)).map((id) => histories()[id]);
  parts.forEach((part, i) => {
    const stage = hasStages ? `Stage ${i + 1}: ` : "";
    phases.push({ title: stage + "Indices", ...part.indexing }, { title: stage + "Loops", ...part.loops });
  });
  if (!hasStages && parts[0] && parts[0].term != kernel.term && kernel.term >= 0)
    phases.push({ title: "Batching", steps: [[batchingRule(), parts[0].term, kernel.term, -1]] });
  phases.push({ title: "Lowering", steps: [], ...programOf(kernel)?.lowering });
  return phases.filter((phase) => phase.steps.length || phase.skipped);
}

function ruleText(rule) {
  const [title, pattern, result] = rules()[rule];
  return title ? title.replaceAll("_", " ") : `${pattern} → ${result}`;
}

// In a long formula, only the lines near a change are in sight at first.
function folded(lines) {
  const isMarked = lines.map((line) => line.querySelector("mark") != null),
    shown = [];
  if (lines.length <= 10 || !isMarked.includes(true)) return lines;
  let hidden = [];
  function fold() {
    const these = hidden,
      open = (event) => event.target.replaceWith(...these);
    shown.push(these.length > 2 ? h("div.folded", { onclick: open }, `⋯ ${these.length} more lines`) : these);
    hidden = [];
  }
  lines.forEach((line, i) => {
    if (!isMarked[i - 1] && !isMarked[i] && !isMarked[i + 1]) return hidden.push(line);
    fold();
    shown.push(line);
  });
  fold();
  return shown;
}

function describeRewrite([rule, before, after, matched], position) {
  const [title, pattern, , given] = rules()[rule],
    sides = printStep(before, after, matched);
  const terms = [title && pattern?.length > 1 && `matches ${pattern}`, given && `given ${given}`].filter(Boolean);
  return [
    h("h2#rule", ruleText(rule)),
    h(
      "div.faint",
      position,
      terms.map((text) => [" · ", h("code", text)]),
    ),
    h("h3", "Before"),
    h("pre.code#before", folded(sides[0])),
    h("h3", "After"),
    h("pre.code#after", folded(sides[1])),
  ];
}

function stepsPane(kernel) {
  const phases = phasesOf(kernel),
    steps = [],
    items = [],
    pane = h("div.scroll.grow.padded");
  if (!phases.length && kernel.term < 0) return { element: h("p.empty", "It has no formula here, and so no steps.") };
  const list = h(
    "div.side.scroll#steps",
    !phases.length && h("p.faint", "No rule applied."),
    phases.map((phase) => [
      h("h3", phase.title),
      phase.steps.map((step, i) => {
        const isFirst = i > 0 && phase.steps[i - 1][2] != step[1]; // of another expression
        const href = link("kernels", kernel.id, "steps", steps.push(step) - 1);
        items.push(
          h(
            `a.item.cut.mono${isFirst ? ".first" : ""}`,
            { href, title: ruleText(step[0]) },
            ruleText(step[0]),
            step[3] >= 0 && h("span.faint", "  " + glimpse(step[3])),
          ),
        );
        return items.at(-1);
      }),
      phase.skipped > 0 && h("p.faint", `and ${phase.skipped.toLocaleString("en")} more, not kept`),
    ]),
  );
  let at = 0;
  function show(index) {
    at = steps[index] ? +index : 0;
    choose(list, items[at]);
    fill(
      pane,
      steps[at] && describeRewrite(steps[at], `Step ${at + 1} of ${steps.length} · ← and → move`),
      kernel.term >= 0 && [
        h("h3.apart", "The kernel, as the scheduler leaves it"),
        h("pre.code#formula", printTerm(kernel.term)),
      ],
    );
  }
  const move = (by) => steps[at + by] && location.replace(items[at + by].hash);
  return { element: h("div.row", list, pane), show, move };
}

function colouredLine(line) {
  const kinds = [null, "keyword", "buffer", "literal"];
  return h(
    "div",
    line.split(C_WORDS).map((part, i) => (part && i % 4 ? h(`span.${kinds[i % 4]}`, part) : part)),
  );
}

function sourcePane(kernel) {
  const program = programOf(kernel);
  if (!program) return { element: h("p.empty", "It has no source here.") };
  const notes = [program.notes, counted(program.tasks, "task")].filter(Boolean).join("; ");
  return {
    element: h(
      "div.scroll",
      h(
        "div.padded#notes",
        { style: "padding-bottom: 0" },
        !program.compiled && h("div", "This kernel was never compiled. Here is what cpu would compile for it."),
        h("div.faint", notes),
      ),
      h("pre#source", program.source.trimEnd().split("\n").map(colouredLine)),
    ),
  };
}

function describeKernel(kernel) {
  const interpreted = sum(kernel.sites, (site) => (site.isInterpreted ? site.count : 0));
  const step = greatest(kernel.steps, (each) => each.time),
    tensor = step?.outputs.at(-1);
  const row = speedFigures(kernel),
    add = (...parts) => row.append(h("span", parts));
  if (kernel.time) add(h("b", ((100 * kernel.time) / totals.time).toFixed(1) + "%"), " of the time in kernels");
  if (interpreted) add(h("b", interpreted.toLocaleString("en")), " interpreted");
  if (kernel.count) add("on " + unique(kernel.sites.map((site) => site.lane.name)).join(", "));
  if (tensor) add(h("a#in-graph", { href: link("graph", step.graph.id, "tensors", tensor.id) }, "Show in the graph"));
  return [
    h(`h2.dot.${kernel.kind}`, kernel.name),
    row,
    h("div.scroll#kernel-lines", kernelOrigins(kernel).map(originLine)),
  ];
}

function kernelTable(open) {
  const longest = greatest(kernels, (kernel) => kernel.time).time || 1,
    body = h("tbody");
  const rows = kernels.map((kernel) =>
    h(
      `tr.${kernel.kind}`,
      { onclick: () => open(kernel) },
      h(
        "td",
        { title: kernel.name },
        h("div.cut", kernelLabel(kernel)),
        h("div.cut.faint", summaryText(kernelOrigins(kernel)[0])),
        h("div.share", { style: `width: ${(100 * kernel.time) / longest}%` }),
      ),
      Object.entries(COLUMNS).map(([key, [, format]]) => h(`td.number.${key}`, format(kernel[key]))),
    ),
  );
  const textOf = (kernel) =>
    [kernel.name, ...kernelOrigins(kernel).flatMap((n) => [summaryText(n), originOf(n).code])].join("\n");
  const filter = h("input#filter", {
    type: "search",
    placeholder: "Filter by name, operation or line of Lua",
    oninput: () => arrange(),
  });
  const heads = Object.entries(COLUMNS).map(([key, [title, , width]]) =>
    h(`th.number.${key}`, { "data-key": key, style: `width: ${width}px`, onclick: () => arrange(key) }, title),
  );
  let order = "time";
  function arrange(key = order) {
    const wanted = kernels.filter((kernel) => textOf(kernel).toLowerCase().includes(filter.value.toLowerCase()));
    order = key;
    for (const head of heads) head.classList.toggle("chosen", head.dataset.key == key);
    fill(
      body,
      wanted.sort((a, b) => b[key] - a[key]).map((kernel) => rows[kernel.id]),
    );
  }
  arrange();
  const element = h(
    "div.side.column#kernel-list",
    h("div.bar", filter),
    h("div.scroll", h("table", h("thead", h("tr", h("th", "Kernel"), heads)), body)),
  );
  return { element, rows };
}

function kernelsView() {
  if (!kernels.length) return { element: h("p.empty", "The script made no kernel."), show() {} };
  let kernel,
    tab = "steps",
    pane;
  const list = kernelTable((chosen) => go(link("kernels", chosen.id, tab)));
  const head = h("div.padded#kernel", { style: "padding-bottom: 4px" }),
    tabs = h("nav#tabs"),
    stage = h("div.column");

  function show(id, wantedTab, step) {
    const next = kernels[id] ?? kernel ?? greatest(kernels, (each) => each.time);
    const nextTab = Object.hasOwn(TABS, wantedTab) ? wantedTab : tab;
    if (next != kernel || nextTab != tab) {
      [kernel, tab] = [next, nextTab];
      pane = { steps: stepsPane, source: sourcePane }[tab](kernel);
      fill(head, describeKernel(kernel));
      fill(
        tabs,
        Object.entries(TABS).map(([name, title]) =>
          h(name == tab ? "a.chosen" : "a", { href: link("kernels", kernel.id, name) }, title),
        ),
      );
      fill(stage, pane.element);
    }
    choose(list.element, list.rows[kernel.id]);
    pane.show?.(step);
  }

  function press(key) {
    const row = list.rows[kernel.id];
    if (key == "ArrowLeft" || key == "ArrowRight") pane.move?.(key == "ArrowLeft" ? -1 : 1);
    else (key == "ArrowUp" ? row.previousSibling : row.nextSibling)?.click();
  }
  return { element: h("div.row", list.element, h("div.column", head, h("div.bar", tabs), stage)), show, press };
}
