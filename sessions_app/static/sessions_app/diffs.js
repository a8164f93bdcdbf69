// Loads a changed file's diff when its fold opens. An update of the page opens it anew, so a diff follows its file.
document.addEventListener("toggle", ({ target: fold }) => {
  if (!fold.matches("[data-diff][open]")) return;
  const holder = fold.lastElementChild;
  if (holder.firstElementChild?.dataset.version === fold.dataset.version) return;
  htmx.ajax("get", fold.dataset.diff, { source: holder, target: holder, select: ".lay-patch" }).catch(() => {});
}, true);
