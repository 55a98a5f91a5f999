// One session's context over its steps, stacked by the parts of the spend.
const PARTS = JSON.parse(byId("parts").textContent);
const CHART = { height: 220, left: 42, right: 10, top: 32, bottom: 38 };
// The marks of trouble lie in lanes above the chart, so that one seldom hides another.
const LANES = 3, LANE_HEIGHT = 9, NARROWEST_MARK = 9;
const EVENTS = { turn: ["▲", "User's turn"], pause: ["‖", "Pause"], compaction: ["┊", "Compaction"] };

function roundValues(low, high, count) {
  const rough = Math.max((high - low) / count, 1), unit = 10 ** Math.floor(Math.log10(rough));
  const step = [1, 2, 5, 10].map((each) => each * unit).find((each) => each >= rough);
  const first = Math.ceil(low / step);
  return Array.from({ length: Math.floor(high / step) - first + 1 }, (_, n) => (first + n) * step);
}

// Of a long thread, the fullest step for each pixel.
function thinned(rows, context, width) {
  const kept = new Map();
  rows.forEach((row, n) => {
    const pixel = Math.floor((n * width) / rows.length);
    if (!kept.has(pixel) || context[row] > context[kept.get(pixel)]) kept.set(pixel, row);
  });
  return [...kept.values()];
}

// Each leads to its finding. Only an unbroken episode of the thread that is drawn shades its steps.
function troubleMarks(key, page, thread, x, floor) {
  const ends = new Array(LANES).fill(-Infinity);
  const episodes = [...page.findings.entries()].filter(([, each]) => each.is_episode).sort(([, a], [, b]) => a.first - b.first);
  const marks = episodes.map(([index, each]) => {
    const width = Math.max(x(each.last) - x(each.first - 1), NARROWEST_MARK), start = Math.min(x(each.first - 1), x(Infinity) - width);
    const free = ends.findIndex((end) => end <= start), lane = free < 0 ? ends.indexOf(Math.min(...ends)) : free;
    ends[lane] = start + width;
    const link = (...shapes) => svg("a", { class: "episode", href: `#${findingAnchor(key, index)}`, tabindex: -1 }, svg("title", {}, `${each.title}, ${each.steps}`), shapes);
    const isShaded = each.thread === thread && !each.is_scattered;
    return {
      width,
      shade: isShaded && link(svg("rect", { x: start, y: CHART.top - 4, width, height: floor - CHART.top + 4 })),
      cap: link(svg("rect", { class: "cap", x: start, y: (LANES - 1 - lane) * LANE_HEIGHT, width, height: LANE_HEIGHT })),
    };
  });
  // The narrowest are drawn last, so that they can be clicked.
  return marks.sort((a, b) => b.width - a.width).map(({ shade, cap }) => [shade, cap]);
}

function drawChart(holder, key, page, rows, parts) {
  const { steps } = page, { height, left, right, top, bottom } = CHART;
  const width = holder.clientWidth, floor = height - bottom, span = width - left - right;
  const [first, last] = [rows[0], rows.at(-1)], peak = rows.reduce((most, row) => Math.max(most, steps.context[row]), 1);
  // A step is as wide as the room until the next one. Rows count from 0, and steps from 1.
  const x = (row) => left + ((row - first) / (last - first + 1)) * span, middle = (row) => (x(row) + x(row + 1)) / 2;
  const y = (tokens) => floor - (tokens / peak) * (floor - top);
  const points = thinned(rows, steps.context, span), heights = points.map(() => 0);
  const edge = () => points.flatMap((row, n) => [n ? row : first, points[n + 1] ?? last + 1].map((at) => `${x(at).toFixed(1)},${y(heights[n]).toFixed(1)}`));
  const layers = parts.map((part) => {
    points.forEach((row, n) => (heights[n] += steps[part][row] ?? 0));
    return svg("polygon", { class: part, points: [`${left},${floor}`, ...edge(), `${left + span},${floor}`].join(" ") });
  });
  const episodes = troubleMarks(key, page, steps.thread[first], (row) => x(Math.min(Math.max(row, first), last + 1)), floor);
  const marked = (event) => [...new Set(rows.filter((row) => steps[event][row]).map((row) => Math.round(event === "turn" ? middle(row) : x(row))))];
  const cursor = svg("line", { class: "cursor", y1: top, y2: floor, visibility: "hidden" });
  const picture = svg(
    "svg",
    { width, height, role: "group", "aria-label": `The context peaks at ${whole(peak)} tokens. The steps below give each size.` },
    roundValues(0, peak, 4).map((tokens) => [svg("line", { class: "grid", x1: left, x2: left + span, y1: y(tokens), y2: y(tokens) }), svg("text", { x: left - 6, y: y(tokens) + 4, "text-anchor": "end" }, short(tokens))]),
    episodes,
    layers.reverse(),
    marked("compaction").map((at) => svg("line", { class: "compaction", x1: at, x2: at, y1: top - 6, y2: floor })),
    marked("pause").map((at) => svg("path", { class: "pause", d: `M${at - 1.5} ${floor + 12}v7m3 0v-7` })),
    marked("turn").map((at) => svg("path", { class: "turn", d: `M${at} ${floor + 2}l4 7h-8z` })),
    roundValues(first + 1, last + 1, span / 90).map((step) => svg("text", { x: middle(step - 1), y: height - 5, "text-anchor": "middle" }, whole(step))),
    svg("text", { x: 0, y: height - 5 }, "Step"),
    cursor,
  );
  const nearest = (event) => {
    const at = first + ((event.clientX - picture.getBoundingClientRect().left - left) / span) * (last - first + 1);
    return rows.findLast((row) => row <= at) ?? first;
  };
  let pointedAt = null;
  function pointAt(row) {
    pointedAt = row;
    filled(cursor, { x1: middle(row), x2: middle(row), visibility: "visible" }, []);
    const sizes = parts.filter((part) => steps[part][row]).map((part) => `${PARTS[part].toLowerCase()} ${short(steps[part][row])}`);
    holder.parentElement.querySelector(".readout").textContent = `Step ${whole(row + 1)}: ${whole(steps.context[row])} tokens (${sizes.join(", ")})`;
  }
  picture.onpointermove = (event) => pointAt(nearest(event));
  picture.onclick = (event) => {
    if (!event.target.closest("a")) go(anchorOf(key, nearest(event) + 1));
  };
  holder.onkeydown = (event) => {
    const place = rows.indexOf(pointedAt), stride = event.shiftKey ? 10 : 1;
    const next = { ArrowRight: place + stride, ArrowLeft: place - stride, Home: 0, End: rows.length }[event.key];
    if (event.key === "Enter") go(anchorOf(key, (pointedAt ?? first) + 1));
    if (next === undefined || event.altKey || event.metaKey) return;
    event.preventDefault();
    pointAt(rows[Math.min(Math.max(next, 0), rows.length - 1)]);
  };
  holder.replaceChildren(picture);
}

function chartOf(key, page) {
  const { steps } = page;
  const sized = (steps?.context ?? []).flatMap((size, row) => (size === null ? [] : [row]));
  const thread = sized.some((row) => steps.thread[row] === "main") ? "main" : steps?.thread[sized[0]];
  const rows = sized.filter((row) => steps.thread[row] === thread);
  if (!rows.length) return html("p", { class: "muted" }, "There is no chart, since the size of no context is known.");
  const has = (column) => rows.some((row) => steps[column]?.[row]), parts = Object.keys(PARTS).filter(has);
  const holder = html("div", { class: "chart", tabindex: 0, role: "group", "aria-label": "The context at each step. The arrow keys choose a step, and Enter goes to it." });
  new ResizeObserver(() => holder.clientWidth && drawChart(holder, key, page, rows, parts)).observe(holder);
  const keys = [
    parts.map((part) => html("li", {}, html("i", { class: `swatch ${part}` }), PARTS[part])),
    page.findings.some((each) => each.is_episode) && html("li", {}, html("i", { class: "swatch trouble" }), "Trouble"),
    Object.entries(EVENTS).filter(([event]) => has(event)).map(([, words]) => html("li", {}, words.join(" "))),
  ];
  const hint = `Tokens in the context of the ${thread === "main" ? "main" : "first"} thread. Click a step or a mark of trouble to go to it, or use the arrow keys and Enter.`;
  return html("figure", { class: "context" }, holder, html("figcaption", {}, html("ul", { class: "keys" }, keys), html("p", { class: "readout", role: "status" }, hint)));
}
