// Conveniences only: every page works without them.

// A menu submits when an option is picked. Keys only move through the options, until Enter or the Show button.
{
  const isMenu = (element) => element.matches("[data-submits]");
  let isMovingByKey = false;

  const offerButton = (menu) => {
    if (menu.form.querySelector("button")) return;
    menu.form.append(Object.assign(document.createElement("button"), { textContent: "Show" }));
  };

  document.addEventListener("keydown", (event) => {
    if (!isMenu(event.target)) return;
    const opensTheList = event.key === " " || event.key === "Enter" || event.altKey;
    isMovingByKey = !opensTheList;
    if (event.key === "Enter" && "isChanged" in event.target.dataset) {
      event.preventDefault();
      event.target.form.requestSubmit();
    }
  });
  for (const name of ["keyup", "pointerdown", "focusout"]) {
    document.addEventListener(name, () => (isMovingByKey = false));
  }
  document.addEventListener("change", ({ target }) => {
    if (!isMenu(target)) return;
    if (isMovingByKey) {
      target.dataset.isChanged = "";
      offerButton(target);
    } else {
      target.form.requestSubmit();
    }
  });
}

// A page reloads itself, but only once it has seen that the server can draw it.
{
  const RELOAD_MS = 60_000;
  const RETRY_MS = 10_000;
  const PATIENCE_MS = 30_000;
  const loadedAt = new Date();

  const isInUse = () =>
    document.hidden ||
    document.querySelector("details[open], :is(select, input, textarea):focus") ||
    !getSelection().isCollapsed;

  const canBeDrawn = async () => {
    try {
      const reply = await fetch(location.href, { method: "HEAD", signal: AbortSignal.timeout(PATIENCE_MS) });
      return reply.status < 500;
    } catch {
      return false;
    }
  };

  const sayStale = () => {
    let notice = document.getElementById("stale");
    if (!notice) {
      notice = Object.assign(document.createElement("p"), { id: "stale", className: "notice" });
      notice.setAttribute("role", "status");
      document.querySelector("main").prepend(notice);
    }
    const minutes = Math.max(1, Math.round((new Date() - loadedAt) / 60_000));
    notice.textContent =
      `This page is stale: its figures are ${minutes} min old, and Tallygate cannot give newer ones now. ` +
      `Trying again every ${RETRY_MS / 1000} seconds.`;
  };

  const refresh = async () => {
    if (isInUse()) return setTimeout(refresh, RETRY_MS);
    if (!(await canBeDrawn())) sayStale();
    // The reader may have begun something while the server was being asked.
    else if (!isInUse()) return location.reload();
    setTimeout(refresh, RETRY_MS);
  };

  // Reading a whole period can take minutes, so that is never repeated unasked.
  if ("refreshes" in document.body.dataset && !new URLSearchParams(location.search).has("whole")) {
    setTimeout(refresh, RELOAD_MS);
  }
}
