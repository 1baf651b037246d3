// Puts an Ace editor in place of each rule field. The textarea stays in the form and holds the submitted value.

const DEBOUNCE_MS = 250;
const { Range } = ace.require("ace/range");
const { Mode } = ace.require("ace/mode/text");
const { TextHighlightRules } = ace.require("ace/mode/text_highlight_rules");
const form = document.querySelector("form.editor");
const editorLabel = document.querySelector("[data-editor-label]").dataset.editorLabel;
// By textarea: its editor, its list of messages, and the ids of its markers.
const views = new Map();

const EXPRESSION_TOKENS = [
  { token: "comment", regex: /\/\/.*$/ },
  { token: "string", regex: /"(?:[^"\\]|\\.)*"?|'(?:[^'\\]|\\.)*'?/ },
  { token: "constant", regex: /\b(?:\d+(?:\.\d+)?|true|false|null)\b/ },
  { token: ["text", "support.function"], regex: /(\.?)(\w+)(?=\()/ },
  { token: "text", regex: /\.\w+/ },
  { token: "variable", regex: /\b(?:args|subject|agent|now|result|lookups?|variables|history|totals|preview|impact|item)\b/ },
  { token: "keyword", regex: /\bin\b|[-+*/%<>=!&|?:]+/ },
  { token: "text", regex: /\w+/ },
];
const TOKENS_BY_SYNTAX = {
  rule: { start: EXPRESSION_TOKENS },
  mapping: { start: [{ token: "comment", regex: /^[^:]+:/ }, ...EXPRESSION_TOKENS] },
  message: {
    start: [{ token: "text", regex: /\{\{/ }, { token: "keyword", regex: /\{/, next: "expression" }],
    expression: [{ token: "keyword", regex: /\}/, next: "start" }, ...EXPRESSION_TOKENS],
  },
};
const modes = Object.fromEntries(Object.entries(TOKENS_BY_SYNTAX).map(([syntax, tokens]) => {
  const mode = new Mode();
  mode.HighlightRules = class extends TextHighlightRules {
    $rules = structuredClone(tokens);
  };
  return [syntax, mode];
}));

// Resolves to null if the request fails. Saving still validates every rule.
async function postForm(parameters, signal) {
  const body = new URLSearchParams([...new FormData(form), ["rule_editor", ""], ...Object.entries(parameters)]);
  try {
    const response = await fetch(location.pathname, { method: "POST", body, signal, redirect: "error" });
    return await response.json();
  } catch {
    return null;
  }
}

function createCompleter(textarea) {
  return {
    identifierRegexps: [/\w/],
    triggerCharacters: ["."],
    async getCompletions(editor, session, position, word, callback) {
      const prefix = session.getTextRange(new Range(0, 0, position.row, position.column));
      const { completions = [] } = await postForm({ complete: textarea.name, prefix }) ?? {};
      callback(null, completions.map(({ name, detail, description }) => (
        { value: name, meta: detail, docText: description, score: detail === "function" ? 0 : 1 }
      )));
    },
  };
}

function attachEditor(textarea) {
  const container = Object.assign(document.createElement("div"), { className: "rule-editor" });
  const messages = Object.assign(document.createElement("div"), { id: `${textarea.id}_diagnostics`, ariaLive: "polite" });
  const [label] = textarea.labels;
  const hadFocus = document.activeElement === textarea;
  textarea.after(container, messages);
  Object.assign(textarea, { tabIndex: -1, ariaHidden: "true" });

  const editor = ace.edit(container, {
    value: textarea.value, mode: modes[textarea.dataset.rule], placeholder: textarea.placeholder,
    minLines: 1, maxLines: 20, wrap: true, indentedSoftWrap: false, fontSize: 12.5, newLineMode: "unix",
    showGutter: false, showPrintMargin: false, highlightActiveLine: false, highlightSelectedWord: false,
    displayIndentGuides: false, behavioursEnabled: false, useWorker: false, enableMobileMenu: false,
    enableBasicAutocompletion: true, enableLiveAutocompletion: true,
    textInputAriaLabel: `${editorLabel}: ${label.textContent}`,
  });
  editor.completers = [createCompleter(textarea)];
  // Ace starts no completion while one is open or pending, so end that one when its word ends.
  editor.commands.on("exec", ({ command, args }) => {
    if (command.name === "insertstring" && /\W/.test(args)) editor.completer?.detach();
  });
  editor.renderer.setPadding(10);
  editor.renderer.setScrollMargin(8, 8);
  // Tab must move the focus, and the other commands would shadow the browser's shortcuts.
  editor.commands.removeCommands(["indent", "outdent", "find", "replace", "gotoline", "showSettingsMenu", "openCommandPalette"]);
  const input = editor.textInput.getElement();
  editor.textInput.setAriaLabel();
  input.setAttribute("aria-describedby", `${messages.id} ${textarea.getAttribute("aria-describedby") ?? ""}`.trim());

  editor.on("change", () => {
    if (textarea.value === editor.getValue() || view.isSyncing) return;
    textarea.value = editor.getValue();
    textarea.dispatchEvent(new Event("input", { bubbles: true }));
  });
  textarea.addEventListener("input", () => {
    // The errors of the last submission describe the previous text.
    textarea.closest(".field").classList.remove("invalid");
    for (const error of textarea.parentElement.querySelectorAll(":scope > .error")) error.remove();
    if (textarea.value === editor.getValue()) return;
    view.isSyncing = true;
    editor.setValue(textarea.value, 1);
    view.isSyncing = false;
  });
  label.addEventListener("click", (event) => {
    event.preventDefault();
    editor.focus();
  });
  const view = { editor, messages, markerIds: [], isSyncing: false };
  views.set(textarea, view);
  if (hadFocus) editor.focus();
}

function showDiagnostics(textarea, diagnostics) {
  const view = views.get(textarea);
  const { session } = view.editor;
  // The server counts code points, and Ace counts UTF-16 code units.
  const getPosition = (offset) => session.doc.indexToPosition([...textarea.value].slice(0, offset).join("").length);
  for (const id of view.markerIds) session.removeMarker(id);
  view.markerIds = diagnostics.map(({ start, end }) => (
    session.addMarker(Range.fromPoints(getPosition(start), getPosition(end)), "rule-error", "text", true)
  ));
  const hasSubmissionError = textarea.closest(".invalid") !== null;
  const texts = hasSubmissionError ? [] : diagnostics.map(({ message }) => message);
  if (texts.join("") === view.messages.textContent) return;
  view.messages.replaceChildren(...texts.map((textContent) => (
    Object.assign(document.createElement("p"), { className: "error", textContent })
  )));
}

let timer, controller;

function scheduleInspection() {
  clearTimeout(timer);
  controller?.abort();
  timer = setTimeout(async () => {
    controller = new AbortController();
    const detail = await postForm({}, controller.signal);
    if (!detail) return;
    for (const textarea of views.keys()) showDiagnostics(textarea, detail.diagnostics[textarea.name] ?? []);
    form.dispatchEvent(new CustomEvent("inspected", { detail }));
  }, DEBOUNCE_MS);
}

function attachEditors() {
  for (const textarea of form.querySelectorAll("textarea[data-rule]")) {
    if (!views.has(textarea)) attachEditor(textarea);
  }
}

attachEditors();
scheduleInspection();
form.addEventListener("input", scheduleInspection);
// On window, so that it runs after console.js has added or removed the row.
window.addEventListener("click", ({ target }) => {
  if (!target.closest("[data-add-row], [data-remove-row]")) return;
  attachEditors();
  scheduleInspection();
});
