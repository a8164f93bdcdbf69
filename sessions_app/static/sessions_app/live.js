// Keeps #lay-live up to date without disturbing the reader: what is ticked, opened, selected, focused, scrolled or pointed at stays.
(() => {
  const live = document.getElementById("lay-live");
  const ROWS = "#result_list tbody, #lay-concerns";
  const show = (id, isShown) => (document.getElementById(id).hidden = !isShown);
  const keyOf = (row) => row.dataset.key ?? row.querySelector("th a").pathname;
  const buttonAt = (spot) => spot && document.elementFromPoint(spot.x, spot.y)?.closest(".lay-button")?.id;
  const isLoginPage = (xhr) => xhr.status === 200 && !xhr.responseText.includes('id="lay-');
  const [actions, messages] = ["lay-act", "lay-messages"].map((id) => document.getElementById(id));
  const underWay = new Set(); // the addresses of actions that have no answer yet
  let lastAction = Promise.resolve();
  let pointer, isPressed, before, oldMessages;
  let updatedAt = 0;

  document.addEventListener("pointermove", ({ x, y }) => (pointer = { x, y }));
  document.addEventListener("pointerdown", () => (isPressed = true));
  for (const end of ["pointerup", "pointercancel", "contextmenu"]) document.addEventListener(end, () => (isPressed = false));

  document.addEventListener("htmx:beforeRequest", (event) => {
    event.detail.xhr.sentAt = performance.now();
    if (event.target.id === "lay-poll" && document.hidden) event.preventDefault();
  });

  // A page that has stopped updating must say so.
  document.addEventListener("htmx:afterRequest", ({ detail }) => {
    if (detail.elt === actions) return;
    const isRefused = [403, 404].includes(detail.xhr.status);
    show("lay-refused", isRefused);
    show("lay-offline", detail.successful !== true && !isRefused);
  });

  // Actions go out from a form that no update replaces, and one at a time, so that each one's message arrives.
  actions.addEventListener("submit", (event) => {
    if (!live) return;
    event.preventDefault();
    const { formAction, textContent } = event.submitter;
    if (underWay.has(formAction)) return;
    if (!underWay.size) oldMessages = [...messages.children];
    underWay.add(formAction);
    lastAction = lastAction.then(() => act(formAction, textContent));
  });

  async function act(address, label) {
    let isAnswered = false;
    const note = ({ detail }) => (isAnswered = detail.successful === true && !isLoginPage(detail.xhr));
    actions.addEventListener("htmx:afterRequest", note, { once: true });
    await htmx.ajax("post", address, { source: actions, target: live }).catch(() => {});
    underWay.delete(address);
    if (isAnswered) return;
    makeRoomForMessage();
    const failure = document.getElementById("lay-failed").content.cloneNode(true);
    failure.querySelector("span").textContent = label;
    messages.append(failure);
  }

  function makeRoomForMessage() {
    for (const message of oldMessages) message.remove();
    document.getElementById("lay-notices").classList.add("lay-floating");
  }

  document.addEventListener("htmx:beforeSwap", ({ detail }) => {
    show("lay-expired", isLoginPage(detail.xhr));
    if (isLoginPage(detail.xhr)) detail.shouldSwap = false;
    if (detail.target !== live) return;
    const isPoll = detail.requestConfig.verb === "get";
    const selection = getSelection();
    const isSelecting = !selection.isCollapsed && selection.containsNode(live, true);
    show("lay-paused", isPoll && isSelecting);
    if (isPoll && (isSelecting || isPressed || detail.xhr.sentAt < updatedAt)) detail.shouldSwap = false;
    if (!detail.shouldSwap) return;
    if (!isPoll) makeRoomForMessage();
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
    // Where there is no pointer, nothing tells which row a finger is about to touch.
    const isInUse = list && (scrollY > 0 || matchMedia("(hover: none)").matches || list.matches(":hover, :has(:focus-visible), :has(:checked)"));
    const firstOnScreen = (selector) => [...live.querySelectorAll(selector)].find(isOnScreen);
    const anchor = live.querySelector(".lay-call:hover, .lay-change:hover") ?? firstOnScreen(".lay-change:has([open])")
      ?? firstOnScreen(".lay-call:has(.lay-actions)") ?? firstOnScreen(".lay-turn, .lay-folder");
    const state = {
      scrollY,
      anchor: anchor && { id: anchor.id, top: anchor.getBoundingClientRect().top },
      button: buttonAt(pointer),
      ticked: [...live.querySelectorAll("input:checked")].map((box) => box.id),
      opened: [...live.querySelectorAll(".lay-change > [open]")].map((fold) => fold.id),
      scrolled: [...live.querySelectorAll("*")].filter((each) => each.scrollLeft || each.scrollTop).map(scrollOf),
      held: isInUse && hold(list),
      focus: focused && { id: focused.id, href: focused.getAttribute("href"), row: focused.closest("tr, li, .lay-call") },
    };
    if (focused) state.focus.index = lookalikes(state.focus).indexOf(focused);
    focused?.blur(); // or the browser scrolls after a fold that is moved into the new page
    return state;
  }

  function restore({ scrollY, anchor, button, ticked, opened, scrolled, held, focus }) {
    for (const id of opened) Object.assign(document.getElementById(id) ?? {}, { open: true });
    if (held) putBack(held);
    for (const { holder, selector, index, left, top } of scrolled) {
      document.getElementById(holder)?.querySelectorAll(selector)[index]?.scrollTo(left, top);
    }
    for (const id of ticked) Object.assign(document.getElementById(id) ?? {}, { checked: true });
    const anchored = anchor && document.getElementById(anchor.id);
    scrollTo(scrollX, scrollY);
    if (anchored && scrollY) scrollBy(0, anchored.getBoundingClientRect().top - anchor.top);
    if (focus) refocus(focus);
    if (buttonAt(pointer) !== button) document.dispatchEvent(new CustomEvent("lay:buttonMoved", { detail: pointer }));
    for (const fold of live.querySelectorAll(".lay-turn > details[open]")) htmx.trigger(fold, "toggle");
  }

  // A scrolled block is found again by its place among its like, inside the nearest element that has an id.
  function scrollOf(block) {
    const holder = block.parentElement.closest("[id]");
    const selector = [block.localName, ...block.classList].join(".");
    const index = [...holder.querySelectorAll(selector)].indexOf(block);
    return { holder: holder.id, selector, index, left: block.scrollLeft, top: block.scrollTop };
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
      Object.assign(shown.style, { boxSizing: "border-box", height: `${height}px`, minHeight: `${height}px` });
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
    const { top, bottom } = element.getBoundingClientRect();
    return bottom > 0 && top < innerHeight;
  }
})();
