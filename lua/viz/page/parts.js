// Small pieces that the views share. Text reaches the page only as text nodes.

const SVG_TAGS = new Set(["svg", "g", "path", "rect", "text", "marker"]);

// h("a.item#id", { href }, ...children). The attributes may be left out, and `onclick` and its kin take functions.
function h(selector, ...children) {
  const [tag, ...names] = selector.split(/(?=[.#])/);
  const element = SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  for (const name of names) name[0] == "#" ? (element.id = name.slice(1)) : element.classList.add(name.slice(1));
  for (const [key, value] of Object.entries(children[0]?.constructor == Object ? children.shift() : {}))
    typeof value == "function" ? element.addEventListener(key.slice(2), value) : element.setAttribute(key, value);
  return fill(element, children);
}

// Leaves out what is false, empty or 0, so that `count && text` can be a child.
function fill(element, ...children) {
  element.replaceChildren();
  for (const child of children.flat(Infinity)) if (child) element.append(child);
  return element;
}

// Marks one of the elements under `parent`, and brings it into sight.
function choose(parent, element) {
  for (const other of parent.querySelectorAll(".chosen:not(th)")) other.classList.remove("chosen");
  element?.classList.add("chosen");
  if (element instanceof HTMLElement) element.scrollIntoView({ block: "nearest" });
}

const link = (...parts) => "#" + parts.join("/");
const go = (address) => (location.hash = address);

const short = (number) => (number >= 100 ? Math.round(number).toLocaleString("en") : +number.toPrecision(3) + "");
const counted = (count, noun) =>
  `${count.toLocaleString("en")} ${noun}${count == 1 ? "" : noun.endsWith("ch") ? "es" : "s"}`;
const clipped = (text, most) => (text.length > most ? text.slice(0, most - 1) + "…" : text);
const rateText = (rate) => (!rate ? "–" : rate < 0.01 ? "<0.01" : rate < 1 ? rate.toFixed(2) : short(rate));

function scaled(number, units) {
  const power = Math.min(Math.max(Math.floor(Math.log10(number * 1.0005) / 3), 0), units.length - 1);
  return `${short(number / 1000 ** power)} ${units[power]}`;
}
const timeText = (time) => (time ? scaled(time, ["ns", "µs", "ms", "s"]) : "–");
const bytesText = (bytes) => scaled(bytes, ["B", "KB", "MB", "GB", "TB"]);

function placeText(number) {
  const origin = originOf(number);
  return origin ? `${number < 0 ? "∇ " : ""}${origin.file.replace(/.*\//, "")}:${origin.line}` : "";
}

function summaryText(number) {
  const origin = originOf(number);
  return origin ? `${placeText(number)} ${origin.operation}` : "";
}

function originLine(number) {
  const origin = originOf(number);
  if (!origin) return null;
  const title = `${number < 0 ? "The gradient of " : ""}${origin.file}:${origin.line}`;
  return h("div.origin", h("span.place.mono", { title }, placeText(number)), h("code", origin.code));
}

const kernelLabel = (kernel) => h(`span.mono.dot.${kernel.kind}`, kernel.name);
const kernelLink = (step) => h("div.cut", h("a", { href: link("kernels", step.kernel.id) }, kernelLabel(step.kernel)));
const tensorName = (tensor) => `t${tensor.id + 1}`;

const figures = (...pairs) =>
  h(
    "div.figures",
    pairs.map((pair) => pair && h("span", h("b", pair[0]), " " + pair[1])),
  );

const speedFigures = ({ count, time, gflops, gbs }) =>
  figures(
    [count.toLocaleString("en"), count == 1 ? "launch" : "launches"],
    time && [timeText(time / count), "each"],
    gflops && [rateText(gflops), "GFLOPS"],
    gbs && [rateText(gbs), "GB/s"],
  );

const legend = () =>
  h(
    "div.legend",
    KINDS.filter((kind) => kernels.some((kernel) => kernel.kind == kind)).map((kind) => h(`span.dot.${kind}`, kind)),
  );

const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue("--" + name);
const palette = () => Object.fromEntries(KINDS.map((kind) => [kind, colour(kind)]));

function showTip(event, ...children) {
  const tip = fill(document.getElementById("tip"), children);
  tip.hidden = !tip.firstChild;
  tip.style.left = Math.max(0, Math.min(event.clientX + 14, innerWidth - tip.offsetWidth - 8)) + "px";
  tip.style.top = Math.max(0, Math.min(event.clientY + 14, innerHeight - tip.offsetHeight - 8)) + "px";
}
const hideTip = () => (document.getElementById("tip").hidden = true);

// Tells a drag, which calls `move(dx, dy, event)`, from a click.
function onDrag(element, move, click) {
  element.addEventListener("pointerdown", (down) => {
    if (down.button) return;
    const stop = new AbortController();
    let last = down;
    addEventListener(
      "pointermove",
      (event) => {
        if (last == down && Math.hypot(event.clientX - down.clientX, event.clientY - down.clientY) < 4) return;
        move(event.clientX - last.clientX, event.clientY - last.clientY, event, down);
        last = event;
      },
      { signal: stop.signal },
    );
    addEventListener(
      "pointerup",
      () => {
        stop.abort();
        if (last == down) click(down);
      },
      { signal: stop.signal },
    );
  });
}

// How much one event of the wheel, or of a pinch, zooms in.
const zoomOf = (event) => Math.exp(-event.deltaY * (event.deltaMode ? 0.05 : event.ctrlKey ? 0.01 : 0.002));
