// The panel that tries a call. rule-editor.js posts the form, and dispatches the response as an "inspected" event.

const panel = document.querySelector("#trial");
const form = panel.closest("form");
const result = panel.querySelector("#trial-result");
// By field name, the example that was last filled in. A field with any other value was edited by the user.
const filledExamples = new Map();
let renderedHtml;

form.elements["trial-tool"].setAttribute("list", "trial-tools");
panel.hidden = false;

form.addEventListener("inspected", ({ detail: { examples, trial } }) => {
  let isStale = false;
  for (const [name, example] of Object.entries(examples)) {
    const field = form.elements[name];
    const isEdited = field.value !== (filledExamples.get(name) ?? "");
    if (isEdited || field.value === example) continue;
    field.value = example;
    filledExamples.set(name, example);
    isStale = true;
  }
  if (isStale) panel.dispatchEvent(new Event("input", { bubbles: true }));
  else if (trial !== renderedHtml) result.innerHTML = renderedHtml = trial;
});

// Enter would submit the form, and so save the policy.
panel.addEventListener("keydown", (event) => {
  if (event.key === "Enter" && event.target.matches("input")) event.preventDefault();
});
