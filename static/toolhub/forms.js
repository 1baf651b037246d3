// Blocks duplicate form submissions, and keeps typed input across the page load that a submission causes.

const STORAGE_KEY = "toolhub:unsaved-input";
// A navigation that is cancelled, or that ends in a download, leaves the page in place.
const RESUBMIT_TIMEOUT_MS = 10_000;
const submittedAt = new Map();

// An editor may hold credentials, and the server renders its input again.
function listRestorableFields() {
  const fields = [...document.forms]
    .filter((form) => form.method === "post" && !form.elements.opened && !form.matches(".editor"))
    .flatMap((form) => [...form.elements])
    .filter((field) => field.name && field.matches("textarea, select:not([multiple]), input[type=text], input[type=number]"));
  const groups = Map.groupBy(fields, (field) => JSON.stringify([field.form.getAttribute("action"), field.name, field.id]));
  return [...groups].filter(([, group]) => group.length === 1).map(([key, [field]]) => [key, field]);
}

function isEdited(field) {
  if (!field.options) return field.value !== field.defaultValue;
  return field.selectedIndex !== Math.max(0, [...field.options].findIndex((option) => option.defaultSelected));
}

function storeUnsavedInput(submittedForm) {
  const values = listRestorableFields()
    .filter(([, field]) => isEdited(field))
    .map(([key, field]) => ({ key, value: field.value, wasSubmitted: field.form === submittedForm }));
  if (values.length) sessionStorage.setItem(STORAGE_KEY, JSON.stringify({ path: location.pathname, values }));
}

// The submitted form's own input is restored only if the server rejected it.
function restoreUnsavedInput() {
  const stored = JSON.parse(sessionStorage.getItem(STORAGE_KEY));
  sessionStorage.removeItem(STORAGE_KEY);
  if (stored?.path !== location.pathname) return;
  const fields = new Map(listRestorableFields());
  const wasRejected = document.querySelector("[data-rejected]") !== null;
  for (const { key, value, wasSubmitted } of stored.values) {
    if (fields.has(key) && (wasRejected || !wasSubmitted)) fields.get(key).value = value;
  }
}

// The second click of a double click may land on the next page, or on a button that has replaced the first.
document.addEventListener("click", (event) => {
  const button = event.target.closest("button");
  if (event.detail > 1 && button?.type === "submit" && button.form) {
    event.preventDefault();
    event.stopPropagation();
  }
}, { capture: true });

// On window, so that it runs after the handlers that submit a form by script.
window.addEventListener("submit", (event) => {
  const form = event.target;
  if (event.defaultPrevented || form.method !== "post" || !form.closest(".page")) return;
  if (event.timeStamp - submittedAt.get(form) < RESUBMIT_TIMEOUT_MS) return event.preventDefault();
  submittedAt.set(form, event.timeStamp);
  storeUnsavedInput(form);
});

window.addEventListener("pageshow", () => submittedAt.clear());
document.addEventListener("DOMContentLoaded", restoreUnsavedInput);
