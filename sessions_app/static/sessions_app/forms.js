// Keeps a form's entries in this tab until they have been sent, so that they outlive a reload or an expired login.
// A form comes back whole or not at all. Files cannot be kept, so it asks for them again.
(() => {
  if (sessionStorage.laySent && document.querySelector("#lay-messages .success")) {
    sessionStorage.removeItem(sessionStorage.laySent);
  }
  sessionStorage.removeItem("laySent");

  const form = document.querySelector(".lay-form");
  // The idempotency key is kept too, so that a prompt whose answer was lost is not sent twice.
  const fields = [...(form?.querySelectorAll("textarea, select, input:not([type=hidden], [type=file]), [name=idempotency_key]") ?? [])];
  if (!fields.length) return;
  fields.sort((one, other) => one.name.localeCompare(other.name)); // two pages have the form for a prompt

  const address = new URL(form.getAttribute("action"), location);
  const rows = new Set([...address.searchParams.getAll("id"), ...new FormData(form).getAll("id")]);
  const key = `lay-form ${form.dataset.user} ${address.pathname} ${[...rows]}`;
  const picker = form.querySelector("input[type=file]");
  const [restored, offered, lostFiles] = [".lay-restored", ".lay-offered", ".lay-lost-files b"].map((each) => form.querySelector(each));
  const isTicked = (field) => field.type === "radio" || field.type === "checkbox";

  // A draft fits only a form with the same fields and the same choices.
  const shape = JSON.stringify(fields.map((field) => [field.name, isTicked(field) && field.value, [...(field.options ?? [])].map(({ value }) => value)]));

  function read() {
    const chosen = [...(picker?.files ?? [])].map(({ name }) => name).join(", ");
    const values = fields.map((field) => (isTicked(field) ? field.checked : field.value));
    return { shape, values, files: chosen || (picker?.required ? lostFiles.textContent : "") };
  }

  function write({ values, files }) {
    fields.forEach((field, index) => (field[isTicked(field) ? "checked" : "value"] = values[index]));
    if (!picker) return;
    Object.assign(picker, { value: "", required: Boolean(files) });
    lostFiles.textContent = files;
  }

  function save() {
    sessionStorage.removeItem(key); // so that an older draft does not come back if this one is too large to store
    sessionStorage.setItem(key, JSON.stringify(read()));
    offered.hidden = true;
  }

  function restore() {
    write(draft);
    [restored.hidden, offered.hidden] = [false, true];
  }

  const untouched = read();
  const draft = JSON.parse(sessionStorage.getItem(key));
  const entriesOf = ({ values, files }) => JSON.stringify([values.filter((_, index) => fields[index].type !== "hidden"), files]);
  if ("posted" in form.dataset) {
    save();
  } else if (draft?.shape === shape && entriesOf(draft) !== entriesOf(untouched)) {
    if ("filled" in form.dataset) offered.hidden = false;
    else restore();
  }

  form.addEventListener("input", save);
  form.addEventListener("submit", () => (sessionStorage.laySent = key));
  offered.querySelector("button").addEventListener("click", restore);
  restored.querySelector("button").addEventListener("click", () => {
    write(untouched);
    sessionStorage.removeItem(key);
    restored.hidden = true;
  });
})();
