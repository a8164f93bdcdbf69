// Keeps #lay-live up to date without disturbing the reader: what is ticked, selected, focused or pointed at stays.
(() => {
  const live = document.getElementById("lay-live");
  const ROWS = "#result_list tbody, #lay-concerns";
  const show = (id, isShown) => (document.getElementById(id).hidden = !isShown);
  const keyOf = (row) => row.dataset.key ?? row.querySelector("th a").pathname;
  const buttonAt = (spot) => spot && document.elementFromPoint(spot.x, spot.y)?.closest(".lay-button")?.id;
  let pointer, isPressed, before;
  let updatedAt = 0;

  document.addEventListener("pointermove", ({ x, y }) => (pointer = { x, y }));
  document.addEventListener("pointerdown", () => (isPressed = true));
  for (const end of ["pointerup", "pointercancel", "contextmenu"]) document.addEventListener(end, () => (isPressed = false));

  document.addEventListener("htmx:beforeRequest", (event) => {
    event.detail.xhr.sentAt = performance.now();
    if (event.target.id === "lay-poll" && document.hidden) event.preventDefault();
  });

  // A page that has stopped updating must say so.
  document.addEventListener("htmx:afterRequest", ({ detail }) => show("lay-offline", detail.successful !== true));

  document.addEventListener("htmx:beforeSwap", ({ detail }) => {
    const isLoginPage = detail.xhr.status === 200 && !detail.serverResponse.includes('id="lay-');
    show("lay-expired", isLoginPage);
    if (isLoginPage) detail.shouldSwap = false;
    if (detail.target !== live) return;
    const isPoll = detail.requestConfig.verb === "get";
    const selection = getSelection();
    const isSelecting = !selection.isCollapsed && selection.containsNode(live, true);
    show("lay-paused", isPoll && isSelecting);
    if (isPoll && (isSelecting || isPressed || detail.xhr.sentAt < updatedAt)) detail.shouldSwap = false;
    if (!detail.shouldSwap) return;
    if (!isPoll) document.getElementById("lay-notices").classList.add("lay-floating");
    updatedAt = performance.now();
    before = remember();
  });

  document.addEventListener("htmx:afterSwap", ({ target }) => {
    if (target === live && before) restore(before);
    before = null;
  });

  function remember() {
    const list = live.querySelector(ROWS);
    const focused = live.contains(document.activeElement) ? document.activeElement : null;
    const isInUse = list?.matches(":hover, :has(:focus-visible), :has(:checked)");
    const anchor = live.querySelector(".lay-call:hover") ?? [...live.querySelectorAll(".lay-turn")].find(isOnScreen);
    const state = {
      scrollY,
      anchor: anchor && { id: anchor.id, top: anchor.getBoundingClientRect().top },
      button: buttonAt(pointer),
      ticked: [...live.querySelectorAll("input:checked")].map((box) => box.id),
      held: isInUse && hold(list),
      focus: focused && { id: focused.id, href: focused.getAttribute("href"), row: focused.closest("tr, li, .lay-call") },
    };
    if (focused) state.focus.index = lookalikes(state.focus).indexOf(focused);
    focused?.blur(); // or the browser scrolls after a fold that is moved into the new page
    return state;
  }

  function restore({ scrollY, anchor, button, ticked, held, focus }) {
    if (held) putBack(held);
    for (const id of ticked) Object.assign(document.getElementById(id) ?? {}, { checked: true });
    const anchored = anchor && document.getElementById(anchor.id);
    scrollTo(scrollX, scrollY);
    if (anchored && scrollY) scrollBy(0, anchored.getBoundingClientRect().top - anchor.top);
    if (focus) refocus(focus);
    if (buttonAt(pointer) !== button) document.dispatchEvent(new CustomEvent("lay:buttonMoved", { detail: pointer }));
    for (const fold of live.querySelectorAll(".lay-turn > details[open]")) htmx.trigger(fold, "toggle");
  }

  function hold(list) {
    const rows = [...list.children].map((row) => ({ row, height: row.getBoundingClientRect().height }));
    const widths = [...live.querySelectorAll("#result_list thead th")].map((cell) => cell.getBoundingClientRect().width);
    return { rows, widths, page: [...live.children] };
  }

  // While a list is in use, each row keeps its place and its height. One that has gone is dimmed, and new ones go last.
  function putBack({ rows, widths, page }) {
    const fresh = new Map([...(live.querySelector(ROWS)?.children ?? [])].map((row) => [keyOf(row), row]));
    if (!fresh.size) live.replaceChildren(live.querySelector("#lay-poll"), ...page.filter(({ id }) => id !== "lay-poll"));
    const kept = rows.map(({ row, height }) => {
      const shown = fresh.get(keyOf(row)) ?? row;
      fresh.delete(keyOf(row));
      shown.classList.toggle("lay-gone", shown === row);
      shown.style.height = shown.style.minHeight = `${height}px`;
      return shown;
    });
    live.querySelector(ROWS).replaceChildren(...kept, ...fresh.values());
    live.querySelectorAll("#result_list thead th").forEach((cell, index) => (cell.style.width = `${widths[index]}px`));
    live.querySelector("#result_list")?.classList.add("lay-held");
  }

  function refocus(focus) {
    const same = document.getElementById(focus.id) ?? lookalikes(focus)[focus.index];
    same?.focus({ preventScroll: true });
    if (!live.contains(document.activeElement)) { // its button has gone: the next Tab goes on from its row
      const row = focus.row?.isConnected ? focus.row : document.getElementById(focus.row?.id) ?? live;
      row.tabIndex = -1;
      row.focus({ preventScroll: true });
    }
  }

  function lookalikes({ id, href }) {
    return id ? [] : [...live.querySelectorAll("a, summary, [tabindex]")].filter((each) => each.getAttribute("href") === href);
  }

  function isOnScreen(element) {
    return element.getBoundingClientRect().bottom > 0;
  }
})();
