// Keeps an open page current. Everything else works without a script.

const POLL_INTERVAL_MS = 2000;
// For this long after any activity the page is not rearranged, so that a click cannot land on another step.
const IDLE_AFTER_MS = 4000;

const main = document.querySelector("main");
const title = document.title;
// How many seconds the browser's clock is ahead of the ledger's.
const skew = Date.now() / 1000 - main.dataset.now;
let lastActivity = 0;
let mergedVersion;

for (const kind of ["pointermove", "pointerdown", "keydown", "scroll"]) {
  addEventListener(kind, () => (lastActivity = Date.now()), { passive: true });
}

// Whether the person is pointing at a form, was active a moment ago, or has begun to fill something in.
function inUse() {
  const begun = (input) => (input.type === "radio" ? input.checked : input.type !== "hidden" && input.value);
  const hoveredForm = main.querySelector("#cards form:hover");
  return hoveredForm || Date.now() - lastActivity < IDLE_AFTER_MS || [...main.querySelectorAll("input")].some(begun);
}

// Replaces the page's content, and keeps the open sections and the focus.
function replace(fresh) {
  for (const open of main.querySelectorAll("details[id][open]")) {
    fresh.querySelector(`#${open.id}`)?.setAttribute("open", "");
  }
  const card = document.activeElement.closest("article")?.id;
  main.replaceChildren(...fresh.childNodes);
  main.dataset.version = fresh.dataset.version;
  document.getElementById(card)?.focus({ preventScroll: true });
}

// Updates a page that is in use. New cards go to the end, and those decided elsewhere stay in place but are disabled.
function merge(fresh) {
  const cards = new Map([...fresh.querySelectorAll("#cards > article")].map((card) => [card.id, card]));
  for (const card of main.querySelectorAll("#cards > article")) {
    const evidence = card.matches(":hover") && cards.get(card.id)?.querySelector(".timeline");
    if (evidence) card.querySelector(".timeline").replaceWith(evidence);
    card.inert = !cards.delete(card.id);
    if (card.inert) card.querySelector("form")?.reset();
  }
  if (cards.size) main.querySelector("#cards > .empty")?.remove();
  main.querySelector("#cards")?.append(...cards.values());
  main.dataset.version = "mixed";
}

async function get(url) {
  const response = await fetch(url, { signal: AbortSignal.timeout(15000) });
  if (response.redirected) location.reload(); // The login has ended.
  if (!response.ok) throw new Error(response.statusText);
  return response;
}

async function refresh() {
  const { base, watch = "", after = 0 } = main.dataset;
  const { waiting, version } = await (await get(`${base}/pulse?watch=${watch}&after=${after}`)).json();
  Object.assign(document.querySelector("#waiting"), { textContent: waiting, hidden: !waiting });
  document.title = waiting ? `(${waiting}) ${title}` : title;
  if (!version || version === main.dataset.version || (inUse() && version === mergedVersion)) return;
  const page = new DOMParser().parseFromString(await (await get(location.href)).text(), "text/html");
  (inUse() ? merge : replace)(page.querySelector("main"));
  mergedVersion = version;
}

function updateAges() {
  for (const time of document.querySelectorAll("time[data-at]")) {
    const seconds = Math.max(Date.now() / 1000 - skew - time.dataset.at, 0);
    const [unit, size] = [["d", 86400], ["h", 3600], ["min", 60]].find(([, size]) => seconds >= 2 * size) ?? ["s", 1];
    time.textContent = `${Math.floor(seconds / size)} ${unit} ago`;
  }
}

async function poll() {
  document.querySelector("#offline").hidden = await refresh().then(() => true, () => false);
  updateAges();
  setTimeout(poll, POLL_INTERVAL_MS);
}
setTimeout(poll, POLL_INTERVAL_MS);

// The second half of a double click would land on the next step's button.
addEventListener("click", (event) => event.detail > 1 && event.target.closest("button") && event.preventDefault());

addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || event.target.matches("input:not([type=radio]), select")) return;
  if (event.key === "/") {
    event.preventDefault();
    document.querySelector("#find").focus();
  } else if (event.key === "j" || event.key === "k") {
    const cards = [...main.querySelectorAll("#cards > article:not([inert])")];
    const at = cards.findIndex((card) => card.contains(document.activeElement));
    cards[event.key === "j" ? at + 1 : Math.max(at - 1, 0)]?.focus();
  }
});

// The login page reads this in return.js.
localStorage.setItem("inside", main.dataset.base);
