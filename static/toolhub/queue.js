// Decides approval requests in place, keeps them up to date, and handles the keyboard shortcuts.
// No card moves, changes its height or is removed while the page is open, so input cannot reach another request.

const POLL_INTERVAL_MS = 2000;
const MAX_IDS_PER_REQUEST = 50;

const queue = document.getElementById("queue");
const list = document.getElementById("cards");
const bulkForm = document.getElementById("bulk");
const announcer = document.getElementById("queue-announcer");
const queueUrl = announcer.dataset.url;

const getCards = () => [...list.querySelectorAll("article")];
const getPickedCards = () => getCards().filter((card) => card.querySelector("[form=bulk]:checked"));
const getKey = (card) => `${card.dataset.id}:${card.dataset.stage}`;
const isOpen = (card) => card.querySelector(".decision") !== null && !card.matches(".gone");

function updateBulkForm() {
  if (!bulkForm) return;
  const pickedCount = getPickedCards().length;
  bulkForm.querySelector("output").value = pickedCount;
  for (const button of bulkForm.querySelectorAll("button")) button.disabled = pickedCount === 0;
  // Neither is undone, because that would put a card's button where the pointer has just clicked.
  if (getCards().length) bulkForm.hidden = false;
  if (pickedCount) bulkForm.classList.add("pinned");
}

// Relative times change their length, and the text around them could wrap to another number of lines.
function lockBylineHeights(cards) {
  const bylines = cards.map((card) => card.querySelector(".byline"));
  for (const byline of bylines) byline.style.height = "";
  const heights = bylines.map((byline) => byline.getBoundingClientRect().height);
  bylines.forEach((byline, index) => (byline.style.height = `${heights[index]}px`));
}

// The form keeps its size, and the status covers it.
function closeCard(card) {
  if (card.contains(document.activeElement) && document.activeElement.matches("button, [type=checkbox]")) {
    card.focus({ preventScroll: true });
  }
  card.classList.add("gone");
  // The comment field keeps the focus, so that the rest of a comment that is being typed is not read as shortcuts.
  card.querySelector("[name=comment]").tabIndex = -1;
  for (const control of card.querySelectorAll(".decision button, [form=bulk]")) {
    Object.assign(control, { disabled: true, checked: false });
  }
}

function applyStatus(card, status) {
  const voters = card.querySelector(".voters");
  if (voters && status?.voters) voters.textContent = voters.title = status.voters;
  if (status?.is_open && status.stage_index === Number(card.dataset.stage)) return;
  if (isOpen(card)) closeCard(card);
  const element = card.querySelector(".status");
  if (status) element.innerHTML = status.html;
  else element.textContent = announcer.dataset.gone;
  card.dataset.phase = status?.is_pending ? "pending" : status?.is_running ? "running" : "final";
}

function showError(card, message) {
  const error = card.querySelector(".decision-error");
  error.textContent = message;
  error.hidden = !message;
}

async function fetchJson(url, options) {
  const response = await fetch(url, { ...options, headers: { Accept: "application/json" }, redirect: "error" });
  if (!response.ok) throw new Error(`${url} responded with status ${response.status}.`);
  return response.json();
}

// Runs requests one at a time, so that an older status never replaces a newer one.
let lastTask = Promise.resolve();
function enqueueTask(task) {
  return (lastTask = lastTask.catch(() => {}).then(task));
}

async function submitDecision(form, decision) {
  const candidates = form === bulkForm ? getPickedCards() : [form.closest("article")];
  const cards = candidates.filter((card) => isOpen(card) && !card.ariaBusy);
  if (!cards.length) return;
  const body = new URLSearchParams({ decision, csrfmiddlewaretoken: form.elements.csrfmiddlewaretoken.value });
  if (form === bulkForm) body.set("comment", form.elements.comment.value);
  for (const card of cards) {
    body.append("id", getKey(card));
    body.set(`comment:${getKey(card)}`, card.querySelector("[name=comment]").value);
    card.ariaBusy = "true";
    showError(card, "");
  }
  try {
    const { results, statuses } = await enqueueTask(() => fetchJson(queueUrl, { method: "POST", body }));
    for (const card of cards) {
      const result = results.find(({ id }) => id === card.dataset.id);
      applyStatus(card, statuses[card.dataset.id]);
      showError(card, result.is_counted ? "" : result.message);
    }
    announcer.textContent = results.map(({ message }) => message).join(" ");
    if (form === bulkForm && results.every((result) => result.is_counted)) form.elements.comment.value = "";
  } catch {
    for (const card of cards) showError(card, announcer.dataset.requestFailed);
    announcer.textContent = announcer.dataset.requestFailed;
  } finally {
    for (const card of cards) card.ariaBusy = null;
    updateBulkForm();
  }
}

async function refreshStatuses(cards) {
  for (let start = 0; start < cards.length; start += MAX_IDS_PER_REQUEST) {
    const batch = cards.slice(start, start + MAX_IDS_PER_REQUEST);
    const query = new URLSearchParams(batch.map((card) => ["status", card.dataset.id]));
    const statuses = await fetchJson(`${queueUrl}?${query}`);
    for (const card of batch) applyStatus(card, statuses[card.dataset.id]);
  }
}

// A request that returns at a later stage gets a new card, below all others.
function appendNewCards(page) {
  const shownKeys = new Set(getCards().filter(isOpen).map(getKey));
  const newCards = [...page.querySelectorAll("#cards article")].filter((card) => isOpen(card) && !shownKeys.has(getKey(card)));
  // A page that became shorter would scroll, and so move its cards.
  queue.style.minHeight = `${queue.getBoundingClientRect().height}px`;
  for (const card of newCards) {
    list.querySelector(".empty")?.remove();
    document.getElementById(card.id)?.removeAttribute("id");
    list.append(card);
  }
  const rest = document.getElementById("rest");
  if (!rest.contains(document.activeElement)) rest.replaceWith(page.getElementById("rest"));
  // Its badge counts the waiting requests.
  const menuLink = `#nav-sidebar-apps a[href="${queueUrl}"]`;
  if (page.querySelector(menuLink)) document.querySelector(menuLink)?.replaceChildren(...page.querySelector(menuLink).childNodes);
  showLocalTimes();
  lockBylineHeights(newCards);
}

async function refreshPage() {
  const response = await fetch(`${queueUrl}?stamp`);
  if (response.redirected) return location.reload();
  if (!response.ok) return;
  const stamp = await response.text();
  const hasChanged = stamp !== queue.dataset.stamp;
  const phases = hasChanged ? ["pending", "running"] : ["running"];
  await enqueueTask(() => refreshStatuses(getCards().filter((card) => phases.includes(card.dataset.phase))));
  updateBulkForm();
  if (!hasChanged) return;
  const page = await fetch(location.href);
  if (!page.ok) return;
  appendNewCards(new DOMParser().parseFromString(await page.text(), "text/html"));
  updateBulkForm();
  queue.dataset.stamp = stamp;
}

async function pollForChanges() {
  if (!document.hidden) await refreshPage().catch(() => {});
  setTimeout(pollForChanges, POLL_INTERVAL_MS);
}

queue.addEventListener("submit", (event) => {
  if (event.submitter?.name !== "decision") return;
  event.preventDefault();
  submitDecision(event.target, event.submitter.value);
});

document.addEventListener("keydown", (event) => {
  const card = event.target.closest("#cards article");
  if (event.key === "Escape") card?.focus({ preventScroll: true });
  if (event.ctrlKey || event.metaKey || event.altKey || event.target.matches("[type=text], [type=search]")) return;
  const cards = getCards();
  const index = cards.indexOf(card);
  const findControl = (selector) => (card && isOpen(card) ? card.querySelector(selector) : null);
  const actions = {
    j: () => cards.slice(index + 1).find(isOpen)?.focus(),
    k: () => (card ? (cards.slice(0, index).findLast(isOpen) ?? card) : cards.find(isOpen))?.focus(),
    x: () => findControl("[form=bulk]")?.click(),
    c: () => findControl("[name=comment]")?.focus(),
    a: () => findControl("[value=approve]")?.focus(),
    r: () => findControl("[value=reject]")?.focus(),
  };
  if (!Object.hasOwn(actions, event.key)) return;
  event.preventDefault();
  actions[event.key]();
});

let lockedWidth;
new ResizeObserver(([{ contentRect }]) => {
  if (contentRect.width === lockedWidth) return;
  lockedWidth = contentRect.width;
  requestAnimationFrame(() => document.fonts.ready.then(() => lockBylineHeights(getCards())));
}).observe(list);
document.addEventListener("DOMContentLoaded", () => document.fonts.ready.then(() => lockBylineHeights(getCards())));

list.addEventListener("change", updateBulkForm);
updateBulkForm();
setTimeout(pollForChanges, POLL_INTERVAL_MS);
