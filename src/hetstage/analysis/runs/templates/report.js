// The charts over time. Text from the run reaches the page through textContent only.

const data = JSON.parse(document.getElementById("data").textContent);
const timeline = data.timeline;
const KINDS = ["wait", "convert", "copy"];
const FEW_ROWS = 16;
const FEW_SUMS = 3;

const charts = [];
let [from, to] = [0, data.seconds];

const colour = (name) => getComputedStyle(document.body).getPropertyValue(`--${name}`).trim();
const channels = (name) => [1, 3, 5].map((at) => parseInt(colour(name).slice(at, at + 2), 16));

function add(parent, tag, properties = {}) {
  return parent.appendChild(Object.assign(document.createElement(tag), properties));
}

function duration(seconds) {
  const [unit, size] = [["s", 1], ["ms", 1e-3]].find(([, size]) => seconds >= size) ?? ["µs", 1e-6];
  return `${+(seconds / size).toPrecision(3)} ${unit}`;
}

function size(bytes) {
  const power = Math.min(Math.floor(Math.log2(Math.max(bytes, 1)) / 10), 5);
  return `${+(bytes / 1024 ** power).toFixed(1)} ${["B", "KiB", "MiB", "GiB", "TiB", "PiB"][power]}`;
}

/** The first index from `low` to `high` of which `isPast` holds. */
function search(low, high, isPast) {
  while (low < high) {
    const middle = (low + high) >> 1;
    if (isPast(middle)) high = middle;
    else low = middle + 1;
  }
  return low;
}

async function unpack(text, Type) {
  const bytes = new Blob([Uint8Array.from(atob(text), (letter) => letter.charCodeAt(0))]);
  const stream = bytes.stream().pipeThrough(new DecompressionStream("deflate"));
  return new Type(await new Response(stream).arrayBuffer());
}

// A row's time comes as single calls or as bins. Either way, `spans` visits what is in view, and
// `describe` tells what is at a time, give or take `slack`.

async function fromCalls({ first, firstSum, kinds, ...packed }) {
  const times = async (text) => (await unpack(text, Float64Array)).map((microseconds) => microseconds / 1e6);
  const [edges, sums] = [await times(packed.edges), await times(packed.sums)];
  const figures = await unpack(packed.figures, Float64Array);
  const kindOf = await unpack(packed.kind, Uint32Array);
  const after = (row, time) => search(first[row], first[row + 1], (c) => edges[4 * c + 3] > time);

  /** The summed rows that reach into this time. A rank's may overlap. */
  function* sumsIn(row, left, right) {
    for (let sum = firstSum[row]; sum < firstSum[row + 1] && sums[5 * sum] < right; ++sum) {
      const [start, span, ...seconds] = sums.subarray(5 * sum, 5 * sum + 5);
      if (start + span > left) yield { call: first.at(-1) + sum, start, span, seconds };
    }
  }

  function linesOf({ call, seconds }) {
    const [op, variable, cause, whom, error, layout, detail] = kinds[kindOf[call]];
    const [step, bytes, count] = figures.subarray(3 * call, 3 * call + 3);
    const reasons = {
      queue: ` for the queue of ${whom}`,
      data: ` for ${whom || "a writer"}`,
      memory: " for memory",
      network: " for other servers",
    };
    const notes = [reasons[cause] ?? "", detail && ` by the ${detail}`, ""];
    const parts = KINDS.map((kind, k) => seconds[k] > 0 && `${kind} ${duration(seconds[k])}${notes[k]}`);
    const [calls, steps] = count > 1 ? [`${count} × ${op}`, "up to step"] : [op, "step"];
    const what = [`${calls} ${variable}`, step >= 0 && `${steps} ${step}`, bytes && size(bytes), layout];
    return [what.filter(Boolean).join(", "), ...parts, error];
  }

  return {
    spans(row, visit) {
      for (let call = after(row, from); call < first[row + 1] && edges[4 * call] < to; ++call) {
        for (let k = 0; k < 3; ++k) visit(k, edges[4 * call + k], edges[4 * call + k + 1], 1);
      }
      for (const { start, span, seconds } of sumsIn(row, from, to)) {
        for (let k = 0; k < 3; ++k) visit(k, start, start + span, seconds[k] / span);
      }
    },
    describe(row, time, slack) {
      const call = after(row, time - slack);
      if (call < first[row + 1] && edges[4 * call] <= time + slack) {
        return linesOf({ call, seconds: KINDS.map((_, k) => edges[4 * call + k + 1] - edges[4 * call + k]) });
      }
      const share = ({ seconds, span }) => (seconds[0] + seconds[1] + seconds[2]) / span;
      const found = [...sumsIn(row, time - slack, time + slack)].sort((a, b) => share(b) - share(a));
      const more = found.length - FEW_SUMS;
      return [...found.slice(0, FEW_SUMS).flatMap(linesOf), more > 0 && `and ${more} more`];
    },
  };
}

async function fromBins({ bins, shares: packed }) {
  const shares = await unpack(packed, Uint8Array);
  const width = data.seconds / bins;
  return {
    spans(row, visit) {
      for (let bin = Math.floor(from / width); bin < bins && bin * width < to; ++bin) {
        for (let k = 0; k < 3; ++k) {
          const share = shares[3 * (row * bins + bin) + k];
          if (share) visit(k, bin * width, (bin + 1) * width, share / 255);
        }
      }
    },
    describe(row, time) {
      const at = 3 * (row * bins + Math.min(Math.floor(time / width), bins - 1));
      return KINDS.map((kind, k) => shares[at + k] && `${kind} ${Math.ceil(shares[at + k] / 2.55)}%`);
    },
  };
}

const source = await (timeline.calls ? fromCalls(timeline.calls) : fromBins(timeline));

/** For each column of pixels, the mean share of these rows' time in each kind, and then in a job. */
function sharesOf(rows, width) {
  const shares = new Float32Array(4 * width);
  const scale = width / (to - from);
  const visit = (kind, start, end, share) => {
    const [left, right] = [Math.max((start - from) * scale, 0), Math.min((end - from) * scale, width)];
    for (let x = Math.floor(left); x < right; ++x) {
      shares[4 * x + kind] += ((Math.min(right, x + 1) - Math.max(left, x)) * share) / rows.length;
    }
  };
  for (const row of rows) {
    source.spans(row, visit);
    for (const [start, end] of timeline.tasks[timeline.rows[row][0]].jobs) visit(3, start, end, 1);
  }
  return shares;
}

/** Paints lines `top` to `bottom`. In a tall band the kinds are stacked, and in a thin one mixed. */
function paintBand(image, top, bottom, rows, palette) {
  const shares = sharesOf(rows, image.width);
  const levels = bottom - top >= 6 ? bottom - top : 1;
  const pixels = image.data;
  for (let y = top; y < bottom; ++y) {
    const level = (bottom - 1 - y) % levels;
    for (let x = 0, at = 4 * y * image.width; x < image.width; ++x, at += 4) {
      let [red, green, blue, filled, height] = [0, 0, 0, 0, 0];
      for (let k = 0; k < 4; ++k) {
        height = k < 3 ? height + shares[4 * x + k] : Math.max(height, shares[4 * x + 3]);
        const part = Math.min(Math.max(height * levels - level, 0), 1) - filled;
        red += part * palette[k][0];
        green += part * palette[k][1];
        blue += part * palette[k][2];
        filled += part;
      }
      pixels[at] = red / filled;
      pixels[at + 1] = green / filled;
      pixels[at + 2] = blue / filled;
      pixels[at + 3] = 255 * filled;
    }
  }
}

const tip = document.getElementById("tip-box");
const reset = document.getElementById("reset");

function show(start, end) {
  [from, to] = [start, end];
  reset.hidden = to - from >= data.seconds;
  for (const draw of charts) draw();
}

/** A canvas on the shared axis of time. `paint` and `describe` work in the page's pixels. */
function addChart(parent, { height, paint, describe = () => [] }) {
  const frame = add(parent, "div", { className: "chart" });
  const side = add(frame, "div", { className: "side" });
  const plot = add(frame, "div", { className: "plot" });
  const canvas = add(plot, "canvas");
  const choice = add(plot, "div", { className: "choice", hidden: true });
  const draw = () => {
    const ratio = Math.min(devicePixelRatio, 2);
    canvas.width = Math.max(plot.clientWidth, 1) * ratio;
    canvas.height = height() * ratio;
    canvas.style.height = `${height()}px`;
    const context = canvas.getContext("2d");
    context.scale(ratio, ratio);
    side.replaceChildren();
    paint({ context, side, ratio, width: plot.clientWidth, draw });
  };
  charts.push(draw);

  let grabbed = null;
  const xOf = (event) =>
    Math.min(Math.max(event.clientX - plot.getBoundingClientRect().left, 0), plot.clientWidth);
  const timeAt = (x) => from + ((to - from) * x) / plot.clientWidth;
  plot.onpointerdown = (event) => {
    grabbed = xOf(event);
    plot.setPointerCapture(event.pointerId);
  };
  plot.onpointermove = (event) => {
    const [x, y] = [xOf(event), event.clientY - plot.getBoundingClientRect().top];
    choice.hidden = grabbed === null;
    choice.style.left = `${Math.min(x, grabbed)}px`;
    choice.style.width = `${Math.abs(x - grabbed)}px`;
    const lines = grabbed === null ? describe(timeAt(x), y, timeAt(1.5) - from) : [];
    tip.textContent = lines.filter(Boolean).join("\n");
    tip.hidden = !tip.textContent;
    tip.style.left = `${Math.min(event.clientX + 14, innerWidth - tip.offsetWidth - 20)}px`;
    tip.style.top = `${Math.min(event.clientY + 14, innerHeight - tip.offsetHeight - 4)}px`;
  };
  const letGo = () => ([grabbed, choice.hidden] = [null, true]);
  plot.onpointerup = (event) => {
    const [left, right] = [grabbed ?? xOf(event), xOf(event)].sort((a, b) => a - b);
    letGo();
    if (right - left > 4 && to - from > 1e-5) show(timeAt(left), timeAt(right));
  };
  plot.onpointercancel = letGo;
  plot.onpointerleave = () => (tip.hidden = true);
  plot.ondblclick = reset.onclick = () => show(0, data.seconds);
}

function addAxis(parent) {
  const paint = ({ context, width }) => {
    const least = ((to - from) * 90) / Math.max(width, 90);
    const decade = 10 ** Math.floor(Math.log10(least));
    const step = decade * [1, 2, 5, 10].find((factor) => factor * decade >= least);
    const digits = Math.max(0, -Math.floor(Math.log10(step) + 1e-9));
    context.fillStyle = colour("dim");
    context.font = "11px system-ui, sans-serif";
    for (let tick = Math.ceil(from / step); tick * step < to; ++tick) {
      const x = Math.round(((tick * step - from) / (to - from)) * width);
      const text = `${(tick * step).toFixed(digits)} s`;
      context.fillRect(x, 2, 1, 12);
      if (x + 4 + context.measureText(text).width < width) context.fillText(text, x + 4, 12);
    }
  };
  addChart(parent, { height: () => 14, paint });
}

/** A task's ranks. Many are shown as their sum above a band of them all, until they are opened. */
function addGroup(parent, { name, rows }) {
  const isMany = rows.length > FEW_ROWS;
  const top = isMany ? 48 : 0;
  let isOpen = false;
  const pitch = () => {
    if (isMany && !isOpen) return Math.min(144 / rows.length, 4);
    return Math.min(isMany ? 14 : 20, 7000 / rows.length);
  };
  const height = () => Math.round(top + rows.length * pitch());

  const paint = ({ context, side, ratio, draw }) => {
    const image = context.createImageData(context.canvas.width, context.canvas.height);
    const palette = [...KINDS, "compute"].map(channels);
    const lineOf = (index) => Math.min(Math.round((top + index * pitch()) * ratio), image.height);
    if (isMany) paintBand(image, 0, Math.round((top - 4) * ratio), rows, palette);
    for (let first = 0, next = 1; next <= rows.length; ++next) {
      if (lineOf(next) === lineOf(first)) continue;
      const gap = pitch() >= 6 ? Math.round(ratio * (isMany ? 1 : 2)) : 0;
      paintBand(image, lineOf(first), lineOf(next) - gap, rows.slice(first, next), palette);
      first = next;
    }
    context.putImageData(image, 0, 0);

    add(side, "b", { textContent: name, title: name });
    if (isMany) {
      const textContent = isOpen ? "Fold" : "Unfold";
      add(side, "button", { textContent, onclick: () => ((isOpen = !isOpen), draw()) });
    }
    const stride = pitch() >= 14 ? 1 : 10 ** Math.ceil(Math.log10(14 / pitch()));
    for (let index = 0; rows.length > 1 && index < rows.length; index += stride) {
      const [task, rank] = timeline.rows[rows[index]];
      const own = timeline.tasks[task].name;
      const copy = own.startsWith(`${name}.`) ? own.slice(name.length + 1) : "";
      const textContent = `${copy && `${copy} · `}${rank.split(" ")[1]}`;
      const label = add(side, "span", { textContent });
      label.style.top = `${top + index * pitch() + Math.max(pitch() - 14, 0) / 2}px`;
    }
  };

  const describe = (time, y, slack) => {
    const row = rows[Math.floor((y - top) / pitch())];
    if (row === undefined) return [`${name}, all ranks`];
    const [task, rank] = timeline.rows[row];
    const lines = source.describe(row, time, slack).filter(Boolean);
    const runs = timeline.tasks[task].jobs.some(([start, end]) => start <= time && time <= end);
    const idle = runs ? "compute" : "not running";
    return [`${timeline.tasks[task].name} ${rank}`, ...(lines.length ? lines : [idle])];
  };
  addChart(parent, { height, paint, describe });
}

function addMemory(parent) {
  const HEIGHT = 150;
  const seriesOf = (gauge) => data.memory[gauge] ?? [[], []];
  const peak = Math.max(...seriesOf("used")[1], ...seriesOf("spilled")[1], 1);
  const highest = data.limit > peak && data.limit < 2 * peak ? data.limit : peak;
  const yOf = (bytes) => HEIGHT - 1 - (bytes / highest) * (HEIGHT - 8);

  const paint = ({ context, side, width }) => {
    const xOf = (time) => Math.min(Math.max(((time - from) / (to - from)) * width, -2), width + 2);
    context.fillStyle = colour("line");
    for (const bytes of peak > 1 ? [0, highest / 2, highest] : [0]) {
      context.fillRect(0, Math.round(yOf(bytes)), width, 1);
      add(side, "span", { textContent: size(bytes) }).style.top = `${yOf(bytes) - 6}px`;
    }
    for (const [gauge, shade] of [["used", "copy"], ["replica", "convert"], ["spilled", "wait"]]) {
      const [times, sizes] = seriesOf(gauge);
      if (!times.length) continue;
      const line = new Path2D(`M-2,${yOf(0)}`);
      times.forEach((time, index) => {
        line.lineTo(xOf(time), yOf(sizes[index - 1] ?? 0));
        line.lineTo(xOf(time), yOf(sizes[index]));
      });
      line.lineTo(width + 2, yOf(sizes.at(-1)));
      line.lineTo(width + 2, yOf(0));
      context.fillStyle = `${colour(shade)}40`;
      context.fill(line);
      context.strokeStyle = colour(shade);
      context.stroke(line);
    }
    context.fillStyle = colour("bad");
    for (let x = 0; data.limit && x < width; x += 9) context.fillRect(x, yOf(data.limit), 5, 1.5);
  };

  const names = { resident: "blocks", replica: "replicas", transit: "in transit", spilled: "on disk" };
  const describe = (time) =>
    Object.entries(names).map(([gauge, name]) => {
      const [times, sizes] = seriesOf(gauge);
      const bytes = sizes[search(0, times.length, (index) => times[index] > time) - 1];
      return bytes && `${name} ${size(bytes)}`;
    });
  addChart(parent, { height: () => HEIGHT, paint, describe });
}

const [lanes, memory] = ["lanes", "memory"].map((id) => document.getElementById(id));
addAxis(lanes);
for (const group of timeline.groups) addGroup(lanes, group);
addMemory(memory);
addAxis(memory);
addEventListener("resize", () => show(from, to));
matchMedia("(prefers-color-scheme: dark)").onchange = () => show(from, to);
show(from, to);
