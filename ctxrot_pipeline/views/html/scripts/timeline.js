// A session's steps, with whatever text the report has of them.
const STEPS_SHOWN = 200, CALLS_SHOWN = 8, THREADS_SHOWN = 60;
const stepLink = (key, step, text = `Step ${whole(step)}`) => html("a", { href: `#${anchorOf(key, step)}` }, text);
const said = (who, text) => text && html("p", { class: `said ${who.toLowerCase()}` }, html("b", {}, who), html("span", {}, text.replace(/\n\s*\n/g, "\n")));
const duration = (minutes) => (minutes < 120 ? counted(minutes, "minute") : minutes < 2880 ? counted(Math.round(minutes / 60), "hour") : counted(Math.round(minutes / 1440), "day"));

function callsOf(page, step, onlyFailed) {
  const { calls } = page;
  if (!page.callsByStep) {
    page.callsByStep = [];
    calls?.step.forEach((number, row) => (page.callsByStep[number] ??= []).push(row));
  }
  const rows = (page.callsByStep[step] ?? []).filter((row) => !onlyFailed || calls.state[row]);
  const shown = rows.filter((row, n) => n < CALLS_SHOWN || page.text[step]?.calls[calls.call[row]]);
  const lines = shown.map((row) => {
    const [given, result] = page.text[step]?.calls[calls.call[row]] ?? [];
    const size = calls.tokens[row] !== null && html("span", { class: "muted" }, ` → ${counted(calls.tokens[row], "token")}`);
    const state = calls.state[row] && html("span", { class: "flag" }, ` ${calls.state[row]}`);
    return html("div", { class: "call" }, html("p", {}, html("b", {}, calls.tool[row]), ` ${given ?? calls.subject[row] ?? ""}`, size, state), result && html("pre", {}, result));
  });
  return [lines, rows.length > shown.length && html("p", { class: "muted" }, `And ${counted(rows.length - shown.length, "more call")}.`)];
}

// Where the words are the evidence, calls that went well would only stand between them.
function exchange(page, step, isDialogue = false) {
  const text = page.text[step], turn = page.steps.turn[step - 1] && !text?.user;
  return [said("User", text?.user), turn && html("p", { class: "muted" }, "The user wrote."), said("Agent", text?.agent), callsOf(page, step, isDialogue)];
}

function isInEpisode(page, finding, step) {
  if (!finding.is_episode || finding.thread !== page.steps.thread[step - 1]) return false;
  return finding.is_scattered ? step === finding.first || step === finding.last : finding.first <= step && step <= finding.last;
}

function stepItem(key, page, step, isCurrent) {
  const { steps } = page, row = step - 1, about = steps.isEstimate[row] ? "~" : "";
  const sized = (tokens, what) => tokens !== null && `${about}${whole(tokens)} ${what}`;
  const facts = dotted(
    stepLink(key, step),
    steps.thread[row] !== "main" && `sub-agent ${steps.thread[row]}`,
    steps.predictor[row],
    sized(steps.context[row], "read"),
    sized(steps.written[row], "written"),
    dollars(steps.cost[row]),
    steps.marks[row] && html("span", { class: "flag" }, steps.marks[row]),
  );
  const events = dotted(steps.pause[row] && `After a pause of ${duration(steps.pause[row])}`, steps.compaction[row] && "The context was compacted");
  const starting = page.findings.filter((each) => each.first === step);
  const inEpisode = page.findings.some((each) => isInEpisode(page, each, step));
  return html(
    "li",
    { id: anchorOf(key, step), tabindex: -1, class: inEpisode && "in-episode" },
    events.length && html("p", { class: "event" }, events),
    html("p", { class: "facts" }, facts, isCurrent && linkButton(anchorOf(key, step))),
    starting.map((each) => html("p", { class: "begins" }, html("b", {}, `${each.title}, ${each.steps}. `), each.evidence)),
    exchange(page, step),
  );
}

// A long session is shown in stretches, of which this is the one that holds the step.
function timeline(key, page, step) {
  const count = page.steps?.thread.length ?? 0;
  const first = Math.max(Math.min((step ?? 1) - STEPS_SHOWN / 2, count - STEPS_SHOWN + 1), 1), last = Math.min(first + STEPS_SHOWN - 1, count);
  const numbers = Array.from({ length: last - first + 1 }, (_, n) => first + n);
  return [
    first > 1 && html("p", {}, stepLink(key, first - 1, `Show the ${counted(first - 1, "earlier step")}`)),
    html("ol", { class: "steps" }, numbers.map((number) => stepItem(key, page, number, number === step))),
    last < count && html("p", {}, stepLink(key, last + 1, `Show the ${counted(count - last, "later step")}`)),
  ];
}

function threadTree(key, { threads }) {
  if (!threads.length) return null;
  const root = html("ul", { class: "tree" }), latestAtDepth = [];
  for (const { name, first_step, depth, about } of threads.slice(0, THREADS_SHOWN)) {
    const above = latestAtDepth[depth - 1], item = html("li", {}, stepLink(key, first_step, name), `: ${about}`);
    (above ? (above.querySelector("ul") ?? above.appendChild(html("ul"))) : root).append(item);
    latestAtDepth[depth] = item;
  }
  const more = threads.length > THREADS_SHOWN && html("p", { class: "muted" }, `And ${counted(threads.length - THREADS_SHOWN, "more thread")}.`);
  return html("details", { class: "section" }, html("summary", {}, html("h2", {}, counted(threads.length, "thread"))), root, more);
}
