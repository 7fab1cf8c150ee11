// The tracks of the timeline. Each has a title, a height or a share of what is left, `draw(pen, span, width, height)`
// and `at(time, slack)`, which says what is there. A span is { from, to }.

const launches = once(() =>
  table("launches")().map(([site, start, time]) => ({ site: sites[site], start, end: start + time })),
);

// The position of the first item for which `isAfter` holds, as it does for all that follow.
function firstWhere(list, isAfter) {
  let [low, high] = [0, list.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    isAfter(list[middle]) ? (high = middle) : (low = middle + 1);
  }
  return low;
}

// Of items that follow one another.
const within = (items, from, to) =>
  items.slice(
    firstWhere(items, (item) => item.end >= from),
    firstWhere(items, (item) => item.start > to),
  );
const nearest = (items, time, slack) =>
  within(items, time, time)[0] ?? greatest(within(items, time - slack, time + slack), (item) => item.end - item.start);
const pixelOf = (time, span, width) => ((time - span.from) / (span.to - span.from)) * width;

// Calls `add(pixel, item, how much of it is covered)` wherever each item lies.
function byPixel(items, span, width, add) {
  for (const item of within(items, span.from, span.to)) {
    const left = Math.max(pixelOf(item.start, span, width), 0),
      right = Math.min(pixelOf(item.end, span, width), width);
    for (let x = Math.floor(left); x < right; x++) add(x, item, Math.min(right, x + 1) - Math.max(left, x));
  }
}

const kindOf = (item) => item.site?.kernel.kind ?? "other";

function drawBars(items, pen, span, width, height) {
  const colours = palette(),
    best = [],
    owners = [];
  byPixel(items, span, width, (x, item, cover) => cover > (best[x] ?? 0) && ((best[x] = cover), (owners[x] = item)));
  owners.forEach((item, x) => {
    const isSeam = owners[x + 1] && owners[x + 1] != item && owners[x - 2] == item;
    pen.fillStyle = colours[kindOf(item)];
    pen.globalAlpha = isSeam ? 0.2 : item.site?.isInterpreted ? 0.6 : 1;
    pen.fillRect(x, 0, 1, height);
  });
  pen.globalAlpha = 1;
  return owners;
}

function barTrack(title, items) {
  function draw(pen, span, width, height) {
    const owners = drawBars(items, pen, span, width, height);
    pen.fillStyle = "#fff";
    for (const item of unique(owners.filter(Boolean))) {
      const left = owners.indexOf(item),
        room = Math.floor((owners.lastIndexOf(item) - left - 6) / pen.measureText("m").width);
      if (room > 3) pen.fillText(clipped(item.what ?? item.site.kernel.name, room), left + 4, height / 2 + 4);
    }
  }
  return { title, height: 28, draw, at: (time, slack) => nearest(items, time, slack) };
}

// Rules a chart for values up to `most`, and gives the value at its top.
function drawScale(pen, most, width, height, format) {
  const step = niceStep((most || 1) / 3),
    top = Math.ceil(((most || 1) * 1.02) / step) * step;
  pen.textAlign = "right";
  for (let i = 0; i * step <= top * 1.001; i++) {
    const y = Math.round(height - ((i * step) / top) * height);
    pen.fillStyle = colour("line");
    pen.fillRect(0, y, width, 1);
    pen.fillStyle = colour("faint");
    if (i) pen.fillText(format(i * step), -6, y + 4);
  }
  pen.textAlign = "left";
  return top;
}

function niceStep(least) {
  const power = 10 ** Math.floor(Math.log10(least));
  return [1, 2, 5, 10].find((factor) => factor * power >= least) * power;
}

// Where launches share a pixel, it shows their mean. The scale ignores what covers less than a pixel.
function rateTrack(title, key, lists) {
  function draw(pen, span, width, height) {
    const work = [],
      busy = [],
      best = [],
      owners = [],
      colours = palette();
    for (const items of lists)
      byPixel(items, span, width, (x, item, cover) => {
        work[x] = (work[x] ?? 0) + (cover * item.site[key]) / (item.end - item.start);
        busy[x] = (busy[x] ?? 0) + cover;
        if (cover > (best[x] ?? 0)) ((best[x] = cover), (owners[x] = item));
      });
    const rates = work.map((amount, x) => amount / Math.min(busy[x], 1)),
      full = rates.filter((rate, x) => busy[x] > 0.9);
    const top = drawScale(
      pen,
      greatest(full.length ? full : rates.filter(Boolean), (rate) => rate),
      width,
      height,
      short,
    );
    rates.forEach((rate, x) => {
      pen.fillStyle = colours[kindOf(owners[x])];
      pen.fillRect(x, height, 1, -Math.min(rate / top, 1) * height);
    });
  }
  return {
    title,
    share: 1,
    draw,
    at: (time, slack) => lists.map((items) => nearest(items, time, slack)).find(Boolean),
  };
}

// Each level lasts until the next. Where several share a pixel, it shows the highest. A replay holds one
// workspace throughout, so the filled part leaves out what is idle there.
function memoryTrack(lane, changes, launched) {
  const levels = changes.map(([, start, bytes], i) => ({
    start,
    end: changes[i + 1]?.[1] ?? run.figures.timeline_time,
    bytes,
    lane,
  }));
  function draw(pen, span, width, height) {
    const highest = [],
      idle = [];
    byPixel(launched, span, width, (x, { site }) => (idle[x] = Math.min(idle[x] ?? Infinity, site.idle)));
    byPixel(levels, span, width, (x, level) => (highest[x] = Math.max(highest[x] ?? 0, level.bytes)));
    const top = drawScale(
      pen,
      greatest(highest.filter(Boolean), (bytes) => bytes) ?? 1000,
      width,
      height,
      bytesText,
    );
    pen.fillStyle = colour("link");
    const idleAt = (x) => idle[x] ?? (highest[x] == highest[x - 1] ? (idle[x] = idle[x - 1] ?? 0) : 0);
    highest.forEach((bytes, x) => {
      const y = height - (bytes / top) * height,
        before = height - ((highest[x - 1] ?? bytes) / top) * height;
      pen.globalAlpha = 0.22;
      pen.fillRect(x, height, 1, (-Math.max(bytes - idleAt(x), 0) / top) * height);
      pen.globalAlpha = 1;
      pen.fillRect(x, Math.min(y, before) - 1, 1, Math.abs(y - before) + 2);
    });
  }
  function at(time, slack) {
    const level = nearest(levels, time, 0);
    return level && { ...level, idle: nearest(launched, time, slack)?.site.idle };
  }
  return { title: lanes.length > 1 ? `Memory\n${lane.name}` : "Memory", share: 1, draw, at };
}

function makeTracks() {
  const spans = table("spans")().map(([what, isOfJobs, start, time]) => ({ what, isOfJobs, start, end: start + time }));
  const memory = table("memory")(),
    byLane = lanes.map((lane) => launches().filter((launch) => launch.site.lane == lane));
  const real = byLane.filter((items, id) => items.length && !lanes[id].runsNothing);
  const bars = [
    ...["Compiler", "Compiler (jobs)"].map((title, i) => [title, spans.filter((span) => span.isOfJobs == i)]),
    ...lanes.map((lane) => [lane.name, byLane[lane.id]]),
  ].filter(([, items]) => items.length);
  return {
    lists: bars.map(([, items]) => items),
    tracks: [
      ...bars.map(([title, items]) => barTrack(title, items)),
      ...(real.length ? [rateTrack("GFLOPS", "flops", real), rateTrack("GB/s", "bytes", real)] : []),
      ...lanes.map((lane) =>
        memoryTrack(
          lane,
          memory.filter((change) => change[0] == lane.id),
          byLane[lane.id],
        ),
      ),
    ],
  };
}
