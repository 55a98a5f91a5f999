// The list of sessions. All that it shows follows from `query`, which the address holds.
const PAGE_SIZE = 15, CHOICES = 500;
const FACETS = { outcome: "Outcome", finding: "Finding", agent: "Agent", model: "Model", repository: "Repository", branch: "Branch", project: "Project", tag: "Tag", purpose: "Purpose" };
const form = byId("filters");
const [outcomes, agents, projects, repositories] = ["outcome", "agent", "project", "repository"].map(valuesOf);
const everyRow = sessions.key.map((_, row) => row);
const nameOf = (row) => sessions.title[row] ?? sessions.id[row];
const reasonsOf = (row) => sessions.reasons[row].split(" ").filter(Boolean).map((kind) => listing.kinds[kind]).join(", ");
const outcomeOf = (row) => (outcomes[row] === "unknown" ? null : outcomes[row]);
let query = new URLSearchParams(), paid = new Map(), searchable;

function sessionCell(row) {
  const about = dotted(agents[row], repositories[row] ?? projects[row], sessions.title[row] && sessions.id[row]);
  return [
    html("a", { href: `#${anchorOf(sessions.key[row])}` }, nameOf(row)),
    html("span", { class: "flag" }, reasonsOf(row)),
    html("span", { class: "about" }, html("span", { class: "narrow" }, outcomeOf(row) && `${outcomeOf(row)} · `), about),
  ];
}

const numbers = (title, name, kind) => ({ title, kind, key: (row) => sessions[name][row], show: (row) => whole(sessions[name][row]) });
const COLUMNS = {
  session: { title: "Session", kind: "session", ascends: true, key: (row) => nameOf(row).toLowerCase(), show: sessionCell },
  piece: { title: "This piece", key: (row) => paid.get(row), show: (row) => (listing.inDollars ? dollars : whole)(paid.get(row)) },
  score: { ...numbers("Rot score", "score"), show: (row) => sessions.score[row]?.toFixed(0) },
  cost: { ...numbers("Cost", "cost"), show: costOf },
  waste: {
    title: "Waste",
    kind: "wide",
    // Sessions without a price come after the others, by their tokens.
    key: (row) => sessions.waste[row] ?? (sessions.wastedTokens[row] === null ? null : -1 / (1 + sessions.wastedTokens[row])),
    show: (row) => dollars(sessions.waste[row]) ?? whole(sessions.wastedTokens[row]),
  },
  outcome: { title: "Outcome", kind: "wide", ascends: true, key: outcomeOf, show: outcomeOf },
  steps: numbers("Steps", "steps", "wide"),
  peak: numbers("Peak", "peak", "wide"),
  day: { ...numbers("Started", "day", "wide"), show: (row) => sessions.day[row] },
};

const chosenPiece = () => (Object.hasOwn(listing.pieces, query.get("piece")) ? listing.pieces[query.get("piece")] : null);
const listAnchor = () => (query.toString() ? `sessions?${query}` : "sessions");

function sorting() {
  const given = query.get("sort") ?? (chosenPiece() ? "-piece" : "");
  const name = given.replace(/^-/, "");
  return Object.hasOwn(COLUMNS, name) ? { name, descends: given.startsWith("-") } : {};
}

function matching() {
  const tests = Object.keys(FACETS).filter((facet) => query.has(facet)).map((facet) => {
    const rows = new Set(rowsWith(facet, query.get(facet)));
    return (row) => rows.has(row);
  });
  const [since, until] = [query.get("since"), query.get("until")];
  if (since || until) {
    const isInRange = (day) => day && day >= (since ?? "") && day <= (until ?? "9");
    const days = listing.facets.day.map(([day]) => day).filter(isInRange);
    const active = new Set(days.flatMap((day) => rowsWith("day", day)));
    tests.push((row) => active.has(row) || isInRange(sessions.day[row]));
  }
  if (query.has("flagged")) tests.push((row) => sessions.reasons[row]);
  if (query.has("piece")) tests.push((row) => paid.has(row));
  for (const word of (query.get("search") ?? "").toLowerCase().split(/\s+/).filter(Boolean)) {
    searchable ??= everyRow.map((row) => [sessions.title[row], sessions.id[row], agents[row], projects[row], repositories[row]].join(" ").toLowerCase());
    tests.push((row) => searchable[row].includes(word));
  }
  return everyRow.filter((row) => tests.every((test) => test(row)));
}

function sorted(rows) {
  const { name, descends } = sorting();
  if (!name) return rows;
  const values = everyRow.map(COLUMNS[name].key), sign = descends ? -1 : 1;
  const known = rows.filter((row) => values[row] != null).sort((a, b) => sign * ((values[a] > values[b]) - (values[a] < values[b])));
  return known.concat(rows.filter((row) => values[row] == null));
}

function change(values) {
  query.delete("page");
  for (const [name, value] of Object.entries(values)) value ? query.set(name, value) : query.delete(name);
  history.replaceState(history.state, "", `#${listAnchor()}`);
  showList();
}

const headings = Object.entries(COLUMNS).map(([name, column]) => {
  const button = html("button", { type: "button", class: "plain", id: `sort-${name}` }, column.title);
  button.onclick = () => {
    const descends = sorting().name === name ? !sorting().descends : !column.ascends;
    change({ sort: (descends ? "-" : "") + name });
  };
  return html("th", { scope: "col", class: column.kind, "data-name": name }, button);
});

function showChoices(piece) {
  for (const control of form.querySelectorAll("[name]")) {
    const value = query.get(control.name) ?? "";
    if (control.tagName === "SELECT" && ![...control.options].some((each) => each.value === value)) control.append(html("option", { value }, value));
    if (control.type === "checkbox") control.checked = Boolean(value);
    else if (control.value !== value) control.value = value;
    if (value) control.parentElement.hidden = false;
  }
  const only = piece && piece.count > piece.paid.length ? `The ${whole(piece.paid.length)} dearest of ${whole(piece.count)} sessions` : "The sessions";
  byId("piece").replaceChildren(piece ? printable(`${only} that paid for: ${piece.label}`) : "");
}

function showList() {
  const piece = chosenPiece(), { name, descends } = sorting();
  paid = new Map(piece?.paid);
  showChoices(piece);
  for (const heading of headings) {
    heading.hidden = heading.dataset.name === "piece" && !piece;
    if (heading.dataset.name === name) heading.setAttribute("aria-sort", descends ? "descending" : "ascending");
    else heading.removeAttribute("aria-sort");
  }
  const rows = sorted(matching()), last = Math.max(Math.ceil(rows.length / PAGE_SIZE), 1);
  const page = Math.min(Math.max(parseInt(query.get("page")) || 1, 1), last), first = (page - 1) * PAGE_SIZE;
  const columns = Object.values(COLUMNS).filter((column) => piece || column !== COLUMNS.piece);
  const cell = (column, row) => html("td", { class: column.kind }, column.show(row) ?? html("span", { class: "unknown" }, "n/a"));
  const shown = rows.slice(first, first + PAGE_SIZE).map((row) => html("tr", {}, columns.map((column) => cell(column, row))));
  byId("browser").querySelector("tbody").replaceChildren(...shown);
  byId("count").textContent = shown.length ? `${whole(first + 1)} to ${whole(first + shown.length)} of ${whole(rows.length)}.` : "No session matches.";
  for (const [id, target] of [["previous", page - 1], ["next", page + 1]]) {
    // A disabled button would drop the keyboard's focus.
    const leadsNowhere = target < 1 || target > last;
    byId(id).setAttribute("aria-disabled", leadsNowhere);
    byId(id).onclick = () => leadsNowhere || turnTo(target);
  }
}

// The buttons are beneath the list, so its first row may be out of view after a turn.
function turnTo(page) {
  change({ page: page > 1 && page });
  const table = byId("browser").querySelector("table");
  if (table.getBoundingClientRect().top < 0) table.scrollIntoView();
}

// Turns to the page that lists the session, and gives its link. Null if the filters leave it out.
function linkInList(key) {
  const place = sorted(matching()).indexOf(sessions.key.indexOf(key)), page = Math.floor(place / PAGE_SIZE) + 1;
  if (place < 0) return null;
  change({ page: page > 1 && page });
  return byId("browser").querySelector(`a[href="#${anchorOf(key)}"]`);
}

function startList() {
  for (const [facet, title] of Object.entries(FACETS)) {
    const values = listing.facets[facet].slice().sort(([, a], [, b]) => b.length - a.length).slice(0, CHOICES);
    const options = values.map(([value, rows]) => html("option", { value }, `${facet === "finding" ? listing.kinds[value] : value.slice(0, 80)} (${whole(rows.length)})`));
    const select = html("select", { name: facet, id: `filter-${facet}` }, html("option", { value: "" }, "All"), options);
    const decidesNothing = values.every(([, rows]) => rows.length === everyRow.length) && facet !== "outcome";
    byId("facets").append(html("div", { hidden: decidesNothing }, html("label", { for: select.id }, title), select));
  }
  form.oninput = ({ target }) => change({ [target.name]: target.type === "checkbox" ? target.checked && "yes" : target.value });
  form.onsubmit = (event) => event.preventDefault();
  byId("clear").onclick = () => change(Object.fromEntries([...query.keys()].map((name) => [name, null])));
  byId("clear").after(copyButton("Copy link", () => new URL(`#${listAnchor()}`, location).href));
  const unlisted = listing.total > everyRow.length ? ` Only the first ${whole(everyRow.length)} of ${whole(listing.total)} are listed.` : "";
  if (unlisted || sessions.hasPage.includes(0)) {
    byId("limit").append(html("p", { class: "legend" }, `${listing.limit}${unlisted} For the rest, run:`), command(`ctxrot-pipeline tui --input ${sessions.input[0]}`));
  }
  byId("browser").querySelector("thead").append(html("tr", {}, headings));
  byId("browser").hidden = false;
}
