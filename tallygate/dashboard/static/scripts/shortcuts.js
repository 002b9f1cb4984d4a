// Conveniences only: every page works without them.
let isLeaving = false;

document.addEventListener("keydown", (event) => {
  // A held or doubled key must not label an answer that nobody has read.
  if (isLeaving || event.repeat || event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.target.closest("input, select, textarea")) return;
  const controls = [...document.querySelectorAll("[aria-keyshortcuts]")];
  const control = controls.find((each) => each.getAttribute("aria-keyshortcuts") === event.key.toLowerCase());
  if (!control) return;
  isLeaving = true;
  control.click();
});

window.addEventListener("pageshow", () => {
  isLeaving = false;
});
