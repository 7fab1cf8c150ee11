// The timeline view, at #timeline. It opens on a typical run of the graph that the page opens on.

const GUTTER = 150,
  RIGHT_MARGIN = 16,
  OVERVIEW = 30,
  AXIS = 26,
  GAP = 6,
  CHART_GAP = 20,
  LEAST_CHART = 50;

function runsOf(graph) {
  const runs = [];
  let last;
  for (const launch of launches().filter((launch) => graph && launch.site.step?.graph == graph)) {
    const { step } = launch.site;
    if (!last || (step.id <= last.id && (step.trips == 1 || last.trips == 1))) runs.push({ from: launch.start });
    runs.at(-1).to = launch.end;
    last = step;
  }
  return runs;
}

function describeMoment(item) {
  if (item.lane)
    return [
      h("b", bytesText(item.bytes)),
      ` in buffers on ${item.lane.name}`,
      item.idle > 0 && item.idle < item.bytes && [", of which ", h("b", bytesText(item.bytes - item.idle)), " in use"],
    ];
  const time = item.end - item.start,
    { site } = item;
  if (!site) return [h("b", item.what), ` ${timeText(time)}, which includes recording it`];
  const rate = (amount, unit) => !site.lane.runsNothing && amount && [rateText(amount / time), unit];
  return [
    kernelLabel(site.kernel),
    figures(
      [timeText(time), site.isInterpreted ? "interpreted" : ""],
      rate(site.flops, "GFLOPS"),
      rate(site.bytes, "GB/s"),
    ),
    originLine(siteOrigins(site)[0]),
  ];
}

function drawAxis(pen, span, width, height) {
  const step = niceStep(((span.to - span.from) / width) * 110);
  const [unit, size] = [
    ["s", 1e9],
    ["ms", 1e6],
    ["µs", 1e3],
  ].find(([, size]) => size <= span.to) ?? ["ns", 1];
  const digits = Math.max(0, Math.ceil(Math.log10(size / step) - 1e-9));
  for (let time = Math.ceil(span.from / step) * step; time <= span.to; time += step) {
    const x = Math.round(pixelOf(time, span, width));
    pen.fillStyle = colour("line");
    pen.fillRect(x, 8, 1, height - 8);
    pen.fillStyle = colour("faint");
    pen.fillText(`${(time / size).toFixed(digits)} ${unit}`, x + 4, 18);
  }
}

function drawOverview(pen, lists, span, whole, width) {
  pen.fillStyle = colour("panel");
  pen.fillRect(0, 0, width, OVERVIEW);
  pen.translate(0, 6);
  for (const items of lists) drawBars(items, pen, whole, width, OVERVIEW - 12);
  pen.translate(0, -6);
  pen.strokeStyle = colour("ink");
  pen.lineWidth = 1.5;
  const left = pixelOf(span.from, whole, width);
  pen.strokeRect(left, 0, Math.max(pixelOf(span.to, whole, width) - left, 2), OVERVIEW);
}

// Gives each track its top and its size, and returns the height that all of them need.
function placeTracks(tracks, height) {
  const charts = tracks.filter((track) => track.share),
    first = 12 + OVERVIEW + AXIS;
  const room = height - first - 12 - sum(tracks, (track) => (track.share ? CHART_GAP : track.height + GAP));
  let y = first;
  for (const track of tracks) {
    track.size = track.height ?? Math.floor(Math.max(LEAST_CHART, Math.min(room / charts.length, 240)));
    track.top = y + (track.share ? CHART_GAP : 0);
    y = track.top + track.size + (track.share ? 0 : GAP);
  }
  return y + 12;
}

function timelineView() {
  if (!lanes.length) return { element: h("p.empty", "The script ran no kernel and held no buffer."), show() {} };
  const { tracks, lists } = makeTracks(),
    whole = { from: 0, to: run.figures.timeline_time },
    runs = runsOf(mainGraph);
  const canvas = h("canvas"),
    holder = h("div.scroll#tracks", canvas),
    caption = h("span.faint#span");
  let span = whole,
    runShown = -1,
    isDue = false;
  const plotWidth = () => Math.max(holder.clientWidth - GUTTER - RIGHT_MARGIN, 1);

  function draw() {
    isDue = false;
    if (!holder.clientWidth) return;
    const pen = canvas.getContext("2d"),
      width = plotWidth(),
      height = placeTracks(tracks, holder.clientHeight);
    canvas.style.height = height + "px";
    [canvas.width, canvas.height] = [holder.clientWidth * devicePixelRatio, height * devicePixelRatio];
    function at(y, title, paint) {
      pen.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, GUTTER * devicePixelRatio, y * devicePixelRatio);
      pen.font = "600 12px system-ui, sans-serif";
      pen.fillStyle = colour("ink");
      title.split("\n").forEach((line, i) => pen.fillText(line, 16 - GUTTER, 19 + 16 * i));
      pen.font = `11px ${colour("mono")}`;
      paint();
    }
    at(12, "Whole run", () => drawOverview(pen, lists, span, whole, width));
    at(12 + OVERVIEW, "", () => drawAxis(pen, span, width, height - 24 - OVERVIEW));
    for (const track of tracks) at(track.top, track.title, () => track.draw(pen, span, width, track.size));
  }

  function showSpan(from, length, index = -1) {
    length = Math.min(Math.max(length, 200), whole.to);
    from = Math.max(0, Math.min(from, whole.to - length));
    span = { from, to: from + length };
    runShown = index;
    caption.textContent =
      index < 0
        ? `${timeText(length)} in sight`
        : `Run ${index + 1} of ${runs.length} from ${placeText(mainGraph.origin) || "a job"}: ${timeText(runs[index].to - runs[index].from)}`;
    if (!isDue) ((isDue = true), requestAnimationFrame(draw));
  }

  function showRun(index) {
    const length = runs[index] && runs[index].to - runs[index].from;
    if (runs[index]) showSpan(runs[index].from - length * 0.02, length * 1.04, index);
  }

  function moveByRuns(by) {
    const next = firstWhere(runs, (each) => each.from > (span.from + span.to) / 2);
    showRun(runShown >= 0 ? runShown + by : Math.max(0, Math.min(by > 0 ? next : next - 1, runs.length - 1)));
  }

  function pointOf(event) {
    const { left, top } = canvas.getBoundingClientRect(),
      y = event.clientY - top;
    const fraction = (event.clientX - left - GUTTER) / plotWidth(),
      length = span.to - span.from;
    const track = fraction >= 0 && tracks.find((track) => y >= track.top && y <= track.top + track.size);
    const time = span.from + fraction * length;
    return {
      fraction,
      length,
      time,
      isOverview: y < 12 + OVERVIEW,
      item: track && track.at(time, (3 * length) / plotWidth()),
    };
  }

  const centreOn = ({ fraction, length }) => showSpan(fraction * whole.to - length / 2, length);
  const pan = (pixels) => showSpan(span.from + (pixels / plotWidth()) * (span.to - span.from), span.to - span.from);

  onDrag(
    canvas,
    (dx, dy, event, down) => (pointOf(down).isOverview ? centreOn(pointOf(event)) : pan(-dx)),
    (event) => {
      const point = pointOf(event);
      if (point.isOverview) centreOn(point);
      else if (point.item?.site) go(link("kernels", point.item.site.kernel.id));
    },
  );
  canvas.addEventListener(
    "wheel",
    (event) => {
      event.preventDefault();
      if (Math.abs(event.deltaX) > Math.abs(event.deltaY)) return pan(event.deltaX);
      const { fraction, length, time } = pointOf(event),
        next = Math.max(length / zoomOf(event), 200);
      showSpan(time - fraction * next, next);
    },
    { passive: false },
  );
  canvas.addEventListener("pointermove", (event) => {
    const { item } = pointOf(event);
    canvas.style.cursor = item?.site ? "pointer" : "grab";
    showTip(event, item && !event.buttons && describeMoment(item));
  });
  canvas.addEventListener("pointerleave", hideTip);
  new ResizeObserver(draw).observe(holder);
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", draw);

  const typical = runs.toSorted((a, b) => a.to - a.from - (b.to - b.from))[(runs.length - 1) >> 1];
  runs.length > 1 ? showRun(runs.indexOf(typical)) : showSpan(0, whole.to);
  const bar = h(
    "div.bar",
    h("button#whole", { onclick: () => showSpan(0, whole.to) }, "Whole run"),
    runs.length > 0 && [
      h("button", { title: "The run before", onclick: () => moveByRuns(-1) }, "←"),
      h("button#next-run", { title: "The next run", onclick: () => moveByRuns(1) }, "→"),
    ],
    caption,
    h("span.faint.cut", "· Scroll to zoom, drag to move, click a kernel to open it"),
    legend(),
  );
  const press = (key) => moveByRuns(key == "ArrowLeft" || key == "ArrowUp" ? -1 : 1);
  return { element: h("div.column", bar, holder), show() {}, press, showSpan };
}
