// Reading the packed data, from this file or from those beside it.
const pages = JSON.parse(byId("pages").textContent);
// Each file in sessions/ calls this.
window.addPages = (more) => Object.assign(pages, more);

function unpacked(text) {
  const binary = atob(text);
  const bytes = new Uint8Array(binary.length);
  for (let n = 0; n < binary.length; n++) bytes[n] = binary.charCodeAt(n);
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

const listing = await unpacked(byId("listing").textContent);
const sessions = listing.columns;

// Null if its file is not beside this one.
async function pageOf(key) {
  if (!pages[key]) {
    const script = html("script", { src: `sessions/${key.slice(0, 2)}.js` });
    await new Promise((done) => {
      script.onload = script.onerror = done;
      document.head.append(script);
    });
    script.remove();
  }
  return pages[key] ? unpacked(pages[key]) : null;
}

function rowsWith(facet, value) {
  const gaps = listing.facets[facet].find(([each]) => each === value)?.[1] ?? [];
  let row = 0;
  return gaps.map((gap) => (row += gap));
}

// For a facet in which a session has one value at most.
function valuesOf(facet) {
  const values = new Array(sessions.key.length).fill(null);
  for (const [value, gaps] of listing.facets[facet]) {
    let row = 0;
    for (const gap of gaps) values[(row += gap)] = value;
  }
  return values;
}

function costOf(row) {
  const marks = sessions.isFloor[row] ? "≥ " : sessions.isEstimate[row] ? "~" : "";
  return sessions.cost[row] === null ? null : marks + dollars(sessions.cost[row]);
}

const anchorOf = (key, step) => `session-${key}${step ? `-step-${step}` : ""}`;
// Findings count from 1 in an address.
const findingAnchor = (key, index) => `${anchorOf(key)}-finding-${index + 1}`;
