// Following the address, and bringing the reader back to the very place that they left.
const REPORT_TITLE = document.title;
const view = () => (byId("fleet").hidden ? byId("session") : byId("fleet"));
const within = (selector) => [...view().querySelectorAll(selector)];
const FOCUSABLE = "a:not(svg a), button, summary, input, select, .chart";
let journey = 0, isMoving = true;

function rememberPlace() {
  if (isMoving) return;
  const place = {
    query: query.toString(),
    top: scrollY,
    focus: within(FOCUSABLE).indexOf(document.activeElement),
    open: within("details").map((each) => each.open),
  };
  history.replaceState(place, "");
}

function go(anchor) {
  rememberPlace();
  history.pushState(null, "", `#${anchor}`);
  follow();
}

function returnTo(place) {
  within("details").forEach((each, number) => (each.open = place.open[number]));
  within(FOCUSABLE)[place.focus]?.focus({ preventScroll: true });
  scrollTo(0, place.top);
}

function bringIntoView(target) {
  if (!target) return scrollTo(0, 0);
  if (target.matches("details")) target.open = true;
  if (!target.hasAttribute("tabindex")) target.tabIndex = -1;
  target.focus({ preventScroll: true });
  target.scrollIntoView();
}

function showRow(link) {
  link.focus({ preventScroll: true });
  link.scrollIntoView({ block: "center" });
}

async function follow() {
  const own = ++journey, place = history.state;
  const [, anchor, filters] = location.hash.match(/^#?([^?]*)\??(.*)$/);
  const [, key, step, finding] = anchor.match(/^session-(\w+)(?:-step-(\d+)|-finding-(\d+))?$/) ?? [];
  const left = byId("fleet").hidden && opened?.key;
  isMoving = true;
  query = new URLSearchParams(anchor === "sessions" ? filters : (place?.query ?? query));
  const session = key && (await sessionView(key));
  if (own !== journey) return;
  byId("fleet").hidden = Boolean(key);
  byId("session").hidden = !key;
  if (key) showSession(session, step && Number(step));
  else showList();
  document.title = key ? session.article.querySelector("h1").textContent : REPORT_TITLE;
  if (step || finding) byId(anchor)?.classList.add("current");
  const row = !place && anchor === "sessions" && left && linkInList(left);
  if (place) returnTo(place);
  else if (row) showRow(row);
  else bringIntoView(byId(anchor) ?? session?.article);
  isMoving = false;
  rememberPlace();
}

history.scrollRestoration = "manual";
addEventListener("popstate", follow);
addEventListener("scrollend", rememberPlace);
addEventListener("beforeunload", rememberPlace);
addEventListener("click", (event) => {
  const link = event.target.closest("a[href^='#']");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  link.focus({ preventScroll: true });
  const anchor = link.getAttribute("href").slice(1);
  go(anchor === "sessions" ? listAnchor() : anchor);
});
addEventListener("beforeprint", () => {
  const folded = within("details:not([open])");
  for (const each of folded) each.open = true;
  addEventListener("afterprint", () => folded.forEach((each) => (each.open = false)), { once: true });
});
document.querySelectorAll(".snippet").forEach(withCopyButton);
startList();
document.querySelectorAll(".without-scripts").forEach((each) => each.remove());
document.body.classList.remove("static");
await follow();
