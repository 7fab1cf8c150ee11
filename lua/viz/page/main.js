// The header, and the choice of a view by the page's address, so that the browser's Back button works.

const VIEWS = { graph: once(graphView), kernels: once(kernelsView), timeline: once(timelineView) };
let view;

function route() {
  const [wanted, ...parts] = location.hash.slice(1).split("/"),
    name = Object.hasOwn(VIEWS, wanted) ? wanted : "graph";
  const main = document.querySelector("main");
  view = VIEWS[name]();
  if (!view.element.isConnected) main.append(view.element);
  for (const child of main.children) child.hidden = child != view.element;
  for (const tab of document.getElementById("views").children) tab.classList.toggle("chosen", tab.hash == link(name));
  hideTip();
  view.show(
    ...parts.map((part) => (/^\d+$/.test(part) || Object.hasOwn({ ...MODES, ...TABS }, part) ? part : undefined)),
  );
}

function notices() {
  const { time, timeline_time: timelineTime, graphs_left_out: leftOut } = run.figures;
  return [
    run.problem && h("p.failure", `The script stopped early: ${run.problem}`),
    run.layout_problem && h("p", `Note: ${run.layout_problem}.`),
    timelineTime < time &&
      h("p", `The timeline was full after ${timeText(timelineTime)} of ${timeText(time)}. Totals cover the whole run.`),
    leftOut > 0 &&
      h("p", `There was no room for ${counted(leftOut, "more graph")}. Their kernels are listed all the same.`),
  ];
}

document.title = `${run.script} · luagrad viz`;
fill(document.getElementById("script"), [run.script, ...run.arguments].join(" "));
fill(
  document.getElementById("totals"),
  [
    counted(kernels.length, "kernel"),
    counted(totals.count, "launch"),
    totals.time && `${timeText(totals.time)} in kernels`,
    `${bytesText(run.peak_bytes)} of buffers at most`,
  ]
    .filter(Boolean)
    .join(" · "),
);
fill(document.getElementById("notices"), notices());

addEventListener("hashchange", route);
addEventListener("keydown", (event) => {
  const isPlainArrow = event.key.startsWith("Arrow") && !event.altKey && !event.metaKey && !event.ctrlKey;
  if (!isPlainArrow || !view.press || event.target instanceof HTMLInputElement) return;
  event.preventDefault();
  view.press(event.key);
});
route();
