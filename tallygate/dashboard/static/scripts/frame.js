// Conveniences only: every page works without them.
document.addEventListener("change", (event) => {
  if (event.target.matches("[data-submits]")) event.target.form.requestSubmit();
});

// Reading a whole period can take minutes, so that is never repeated unasked.
if ("refreshes" in document.body.dataset && !new URLSearchParams(location.search).has("whole")) {
  setInterval(() => {
    const isInUse = document.querySelector("details[open], select:focus") || !getSelection().isCollapsed;
    if (!document.hidden && !isInUse) location.reload();
  }, 60_000);
}
