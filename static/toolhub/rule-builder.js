// The form that writes a rule. The server knows the parameters' types, so it does the writing.

const SELECTOR_FIELDS = ["tools", "sources", "categories", "tags", "side_effect", "labels"];
const partOf = (builder, name) => builder.querySelector(`[data-part=${name}]`);

async function askBuilder(builder, entries) {
  const rule = builder.closest(".field").querySelector("textarea");
  const prefix = rule.name.replace(/[a-z_]+$/, "");
  const selector = SELECTOR_FIELDS.map((name) => [name, rule.form.elements[prefix + name].value]);
  const answer = await (await fetch(`${builder.dataset.builder}?${new URLSearchParams([...selector, ...entries])}`)).json();
  builder.querySelector(".error").textContent = answer.error ?? "";
  if (answer.rule) {
    const before = rule.value.trim();
    rule.value = before ? `${/\|\||\?/.test(before) ? `(${before})` : before} && ${answer.rule}` : answer.rule;
    rule.dispatchEvent(new Event("input", { bubbles: true }));
    partOf(builder, "value").value = partOf(builder, "to").value = "";
  }
  return answer;
}

function showTestFields(builder) {
  const test = partOf(builder, "test").value;
  partOf(builder, "value").placeholder = partOf(builder, "value").dataset[test];
  partOf(builder, "to").hidden = test !== "range";
}

document.addEventListener("toggle", async ({ target: builder }) => {
  if (!builder.matches(".builder[open]")) return;
  showTestFields(builder);
  const { parameters = [] } = await askBuilder(builder, []);
  partOf(builder, "parameter").replaceChildren(...parameters.map((name) => new Option(name)));
}, true);

document.addEventListener("change", ({ target }) => {
  if (target.matches("[data-part=test]")) showTestFields(target.closest(".builder"));
});

document.addEventListener("click", ({ target }) => {
  const builder = target.closest("[data-build]")?.closest(".builder");
  if (!builder) return;
  askBuilder(builder, ["parameter", "test", "value", "to"].map((name) => [name === "to" ? "value" : name, partOf(builder, name).value]));
});

document.addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || !event.target.matches(".builder input")) return;
  event.preventDefault();
  event.target.closest(".builder").querySelector("[data-build]").click();
});
