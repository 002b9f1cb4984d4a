// Conveniences only: every page works without them.
{
  // Longer than the gap in a double press or click, and shorter than it takes to read an answer.
  const UNREAD_MILLISECONDS = 800;
  const labelForm = document.querySelector("form[data-address]");
  let isLeaving = false;

  // Back and reload must show the answer that was drawn, and not draw another.
  if (labelForm) history.replaceState(null, "", labelForm.dataset.address);

  const holdLabels = () => {
    const buttons = labelForm.querySelectorAll("button");
    for (const button of buttons) button.disabled = true;
    setTimeout(() => {
      for (const button of buttons) button.disabled = false;
    }, UNREAD_MILLISECONDS);
  };
  if (labelForm && "waits" in labelForm.dataset) holdLabels();

  const toggleSources = () => {
    const sources = [...document.querySelectorAll("details.source")];
    const opens = sources.some((source) => !source.open);
    for (const source of sources) source.open = opens;
  };

  document.addEventListener("keydown", (event) => {
    if (isLeaving || event.repeat || event.ctrlKey || event.metaKey || event.altKey) return;
    if (event.target.closest("input, select, textarea")) return;
    const key = event.key.toLowerCase();
    if (key === "m") return toggleSources();
    const controls = [...document.querySelectorAll("[aria-keyshortcuts]")];
    const control = controls.find((each) => each.getAttribute("aria-keyshortcuts") === key);
    if (!control || control.disabled) return;
    isLeaving = true;
    control.click();
  });

  window.addEventListener("pageshow", () => {
    isLeaving = false;
  });
}
