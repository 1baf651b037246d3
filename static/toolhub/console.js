// The console's few behaviours. Pages are rendered on the server.

const UNITS = [["day", 172800, 86400], ["hour", 3600, 3600], ["minute", 60, 60], ["second", 0, 1]];

function showLocalTimes() {
  const language = document.documentElement.lang;
  for (const element of document.querySelectorAll("time[data-style]")) {
    const moment = new Date(element.dateTime);
    const clock = { hour: "2-digit", minute: "2-digit", second: "2-digit", hourCycle: "h23" };
    element.title = moment.toLocaleString(language, { dateStyle: "full", timeStyle: "long" });
    if (element.dataset.style === "relative") {
      const seconds = (moment - Date.now()) / 1000;
      const [unit, , size] = UNITS.find(([, from]) => Math.abs(seconds) >= from);
      element.textContent = new Intl.RelativeTimeFormat(language).format(Math.round(seconds / size), unit);
    } else if (element.dataset.style === "precise") {
      element.textContent = moment.toLocaleTimeString(language, { ...clock, fractionalSecondDigits: 3 });
    } else {
      const year = moment.getFullYear() === new Date().getFullYear() ? undefined : "numeric";
      element.textContent = moment.toLocaleString(language, { year, month: "short", day: "numeric", ...clock });
    }
  }
}

// A time is typed in the viewer's zone, and travels in the address as UTC.
function connectTimeFields() {
  for (const input of document.querySelectorAll("input[data-local-time]")) {
    const sent = input.nextElementSibling;
    const moment = new Date(sent.value);
    if (!isNaN(moment)) input.value = new Date(moment - moment.getTimezoneOffset() * 60000).toISOString().slice(0, 16);
    input.addEventListener("change", () => (sent.value = input.value && new Date(input.value).toISOString()));
  }
}

function showConditionalFields() {
  for (const element of document.querySelectorAll("[data-when], [data-unless]")) {
    const [name, values] = (element.dataset.when ?? element.dataset.unless).split("=");
    const value = element.closest("form").elements[name].value;
    element.hidden = (value !== "" && values.split(",").includes(value)) !== "when" in element.dataset;
  }
}

function countPicked() {
  for (const output of document.querySelectorAll("[data-picked]")) {
    output.value = output.form.querySelectorAll("tbody :checked").length;
  }
}

function pickAll(box) {
  for (const other of box.form.querySelectorAll("tbody tr:not([hidden]) input:enabled")) other.checked = box.checked;
}

function filterRows(input) {
  const words = input.value.toLowerCase().split(/\s+/);
  for (const row of input.form.querySelectorAll("tbody tr")) {
    const text = row.textContent.toLowerCase();
    row.hidden = !words.every((word) => text.includes(word));
  }
  input.form.querySelector("[data-pick-all]").checked = !input.form.querySelector("tbody tr:not([hidden]) input:not(:checked)");
}

function openSectionsInUse() {
  for (const details of document.querySelectorAll(".editor details:not(.builder)")) {
    const filled = [...details.querySelectorAll("input[type=text], textarea")].some((input) => input.value);
    details.open ||= filled || details.querySelector(".error:not(:empty)") !== null;
  }
}

function addRow(rows) {
  const total = rows.querySelector("[name$=TOTAL_FORMS]");
  const list = rows.querySelector(".row-list");
  list.insertAdjacentHTML("beforeend", rows.querySelector("template").innerHTML.replaceAll("__prefix__", total.value++));
  showConditionalFields();
  list.lastElementChild.querySelector("input[type=text], textarea").focus();
}

function removeRow(row) {
  row.querySelector("[name$=DELETE]").value = "on";
  row.hidden = true;
}

async function copy(button) {
  const text = button.previousElementSibling;
  getSelection().selectAllChildren(text);
  await navigator.clipboard?.writeText(text.textContent);
}

// A datalist matches the whole value, so each suggestion is given the words that come before it.
function suggestNextWord(input) {
  const before = input.value.match(/^.*,\s*/)?.[0] ?? "";
  for (const option of input.list.options) {
    option.dataset.word ??= option.value;
    option.value = before + option.dataset.word;
  }
}

document.addEventListener("click", (event) => {
  const button = event.target.closest("button");
  if (!button) return;
  if (button.dataset.confirm && !confirm(button.dataset.confirm)) event.preventDefault();
  if ("addRow" in button.dataset) addRow(button.closest("[data-rows]"));
  if ("removeRow" in button.dataset) removeRow(button.closest(".row"));
  if ("copy" in button.dataset) copy(button);
});

document.addEventListener("input", ({ target }) => {
  if (target.matches("[data-words][list]")) suggestNextWord(target);
  if (target.matches("[data-filter-rows]")) filterRows(target);
});

document.addEventListener("change", ({ target }) => {
  showConditionalFields();
  if (target.matches("[data-pick-all]")) pickAll(target);
  countPicked();
  if (target.matches(".filters select")) target.form.submit();
});

// Enter in a comment must not press whichever decision happens to come first.
document.addEventListener("keydown", (event) => {
  if (event.key === "Enter" && event.target.matches("[data-no-enter] input")) event.preventDefault();
});

document.addEventListener("DOMContentLoaded", () => {
  showLocalTimes();
  showConditionalFields();
  openSectionsInUse();
  connectTimeFields();
  countPicked();
  setInterval(showLocalTimes, 15000);
  setTimeout(() => document.querySelector(".editor .error:not(:empty)")?.scrollIntoView({ block: "center" }), 50);
});

document.addEventListener("htmx:after:swap", () => {
  showLocalTimes();
  countPicked();
});

// htmx swaps every response, so the sign-in page or an error page would replace a panel and end its polling.
document.addEventListener("htmx:before:response", (event) => {
  const response = event.detail.ctx.response.raw;
  const isSignedOut = new URL(response.url).pathname.startsWith("/login/");
  if (isSignedOut || !response.ok) event.preventDefault();
  if (isSignedOut) location.reload();
});

// The theme closes the sidebar at exactly 1280 px, although its layout shows one there, and on every change of height.
document.addEventListener("alpine:init", () => {
  Alpine.data("theme", (...options) => {
    const data = window.theme(...options);
    let previousWidth;
    data.themeBindings["x-resize.window"] = function () {
      if (previousWidth === innerWidth) return;
      previousWidth = innerWidth;
      this.sidebarOpen = innerWidth >= 1280 && localStorage.getItem("sidebarOpen") !== "0";
    };
    return data;
  });
});
