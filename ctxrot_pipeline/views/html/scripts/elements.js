// Making elements. Trace text reaches the page as text nodes alone.
const ACTIVE = /[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]/g;
const byId = (id) => document.getElementById(id);
const printable = (text) => text.replace(ACTIVE, (c) => `\\u${c.charCodeAt(0).toString(16).padStart(4, "0")}`);

// Children may be nested in arrays, and empty ones are left out.
function filled(made, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (value !== false && value !== undefined) made.setAttribute(name, value);
  }
  const kept = children.flat(Infinity).filter(Boolean);
  made.append(...kept.map((child) => (typeof child === "string" ? printable(child) : child)));
  return made;
}

const html = (tag, attributes = {}, ...children) => filled(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) => filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const dotted = (...parts) => parts.flat().filter(Boolean).flatMap((part, n) => (n ? [" · ", part] : [part]));

const whole = (number) => number?.toLocaleString("en-US");
const counted = (number, noun) => `${whole(number)} ${noun}${number === 1 ? "" : "s"}`;
const short = (number) => number.toLocaleString("en-US", { notation: "compact", maximumFractionDigits: 1 });

function dollars(amount) {
  if (amount === null) return null;
  const digits = amount >= 0.1 || amount === 0 ? 2 : amount >= 0.001 ? 4 : 6;
  return `$${amount.toLocaleString("en-US", { minimumFractionDigits: digits, maximumFractionDigits: digits })}`;
}

function copyButton(label, text) {
  const button = html("button", { type: "button", class: "copy", "aria-live": "polite" }, label);
  button.onclick = async () => {
    // Without https, a browser has no clipboard to offer.
    const done = await navigator.clipboard?.writeText(text()).then(() => true, () => false);
    button.textContent = done ? "Copied" : "Can't copy here";
    setTimeout(() => (button.textContent = label), 1500);
  };
  return button;
}

const linkButton = (anchor) => copyButton("Copy link", () => new URL(anchor ? `#${anchor}` : location.hash, location).href);

function withCopyButton(snippet) {
  const pre = snippet.querySelector("pre"), text = pre.textContent;
  // A browser would break a command's line at a hyphen, within a flag.
  if (text.startsWith("ctxrot-pipeline ")) pre.replaceChildren(...text.split(/( )/).map((word) => (word.trim() ? html("span", {}, word) : word)));
  snippet.append(copyButton("Copy", () => text));
  return snippet;
}

const command = (text) => withCopyButton(html("div", { class: "snippet" }, html("pre", {}, text)));
