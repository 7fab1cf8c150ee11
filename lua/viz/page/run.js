// The recording, as objects that point at one another. lua/viz/recorder.h describes its tables.

function once(make) {
  let value;
  return () => (value ??= make());
}

// The large ones are parsed when a view first needs them.
const table = (name) => once(() => JSON.parse(document.getElementById(name + "-data").textContent));
const [terms, rules, histories, drawings] = ["terms", "rules", "histories", "drawings"].map(table);
const programTable = table("programs");
const programOf = (kernel) => programTable().findLast((program) => program.kernel == kernel.id);

const run = table("run")();
const lanes = table("lanes")().map((name, id) => ({ id, name, runsNothing: name.startsWith("null") }));

const sum = (list, value) => list.reduce((total, item) => total + value(item), 0);
const greatest = (list, value) => list.reduce((a, b) => (value(b) > value(a) ? b : a), list[0]);
const unique = (list) => [...new Set(list)];

const KINDS = ["contract", "blocks", "reduce", "map", "other"];

const kernels = table("kernels")().map((row, id) => {
  const kind = KINDS.find((name) => row.name.startsWith(name + " ")) ?? "other";
  return { ...row, id, kind, steps: [], sites: [] };
});

// A negative origin is the gradient of that line.
const originOf = (number) => run.origins[Math.abs(number) - 1];

function linkSteps(graph) {
  graph.steps = graph.steps.map((row, id) => ({
    id,
    graph,
    kernel: kernels[row.kernel],
    sources: row.sources,
    trips: row.trips, // of the scans that it is inside, at most
    sites: [],
    members: [],
    outputs: row.outputs.map((i) => graph.tensors[i]),
    known: row.members.map((i) => graph.tensors[i]),
  }));
  for (const step of graph.steps) {
    step.sources = step.sources.map((i) => graph.steps[i]);
    step.kernel.steps.push(step);
    for (const tensor of step.outputs) tensor.storedBy = step;
    for (const tensor of unique([...step.outputs, ...step.known])) tensor.steps.push(step);
  }
  // A rule may have put something else in a tensor's place. It is then part of whatever reads it.
  for (const tensor of graph.tensors.toReversed()) {
    if (!tensor.steps.length && tensor.sources.length && tensor.op != "outcome")
      tensor.steps = unique(tensor.readers.flatMap((r) => r.steps));
    for (const step of tensor.steps) step.members.unshift(tensor);
  }
}

const graphs = table("graphs")().map((graph, id) => {
  graph.id = id;
  graph.tensors = graph.tensors.map(([op, detail, shape, dtype, origin, isView, sources], id) => ({
    id,
    graph,
    op,
    detail,
    shape,
    dtype,
    origin,
    isView,
    sources,
    readers: [],
    steps: [],
  }));
  for (const tensor of graph.tensors) {
    tensor.sources = tensor.sources.map((i) => graph.tensors[i]);
    for (const source of unique(tensor.sources)) source.readers.push(tensor);
  }
  linkSteps(graph);
  return graph;
});

const sites = table("sites")().map(
  ([kernel, graph, step, lane, isInterpreted, flops, bytes, idle, count, time, origin]) => {
    const site = { kernel: kernels[kernel], step: graphs[graph]?.steps[step], lane: lanes[lane] };
    site.kernel.sites.push(site);
    site.step?.sites.push(site);
    return Object.assign(site, { isInterpreted, flops, bytes, idle, count, time, origin });
  },
);

// Times are in nanoseconds, so a rate is in billions a second.
function totalsOf(some) {
  const real = some.filter((site) => !site.lane.runsNothing),
    time = sum(real, (site) => site.time);
  const rate = (key) => (time ? sum(real, (site) => site[key] * site.count) / time : 0);
  return { count: sum(some, (site) => site.count), time, gflops: rate("flops"), gbs: rate("bytes") };
}

for (const kernel of kernels) Object.assign(kernel, totalsOf(kernel.sites));
for (const graph of graphs) {
  for (const step of graph.steps) Object.assign(step, totalsOf(step.sites));
  graph.time = sum(graph.steps, (step) => step.time);
  graph.launches = sum(graph.steps, (step) => step.trips);
  const outermost = greatest(graph.steps.toReversed(), (step) => -step.trips);
  graph.count = outermost ? Math.ceil(outermost.count / outermost.trips) : 0;
}
const totals = totalsOf(sites);
// In a short run, making the first tensors takes longer than a recording, which is what there is to see.
const recordings = graphs.filter((graph) => graph.replayed && graph.count);
const mainGraph = greatest(recordings.length ? recordings : graphs, (graph) => graph.time || graph.steps.length * 1e-9);

// The lines that a step's work comes from, the one that says most about it first.
function originsOf(step) {
  const working = step.members.filter((tensor) => !tensor.isView && tensor.sources.length);
  const reductions = working.filter((tensor) => tensor.op == "reduce");
  const chief = reductions.at(step.kernel.kind == "contract" ? 0 : -1) ?? working.at(-1) ?? step.outputs.at(-1);
  return distinctOrigins([chief, ...working].map((tensor) => tensor?.origin));
}

function distinctOrigins(numbers) {
  const seen = new Set();
  return numbers.filter((number) => {
    const origin = originOf(number),
      key = origin && [number < 0, origin.line, origin.file].join();
    return origin && !seen.has(key) && seen.add(key);
  });
}

// Where there is no graph, as for a saved recording, there is only the line that ran it.
const siteOrigins = (site) => (site.step ? originsOf(site.step) : [site.origin]);

const kernelOrigins = (kernel) =>
  (kernel.origins ??= distinctOrigins([
    ...kernel.steps.toSorted((a, b) => b.time - a.time).flatMap(originsOf),
    ...kernel.sites.flatMap(siteOrigins),
  ]));
