// What every page of the console does: local times, the phone layout's labels, ticks, long values and double clicks.
(() => {
  const DOUBLE_CLICK_MS = 800;
  const SAME_SPOT_PX = 6;
  const [local, localWithYear] = [undefined, "numeric"].map((year) => new Intl.DateTimeFormat(undefined, {
    year, month: "short", day: "numeric", hour: "2-digit", minute: "2-digit", second: "2-digit", hourCycle: "h23",
  }));

  function dress() {
    for (const time of document.querySelectorAll("time[datetime]")) {
      const moment = new Date(time.dateTime);
      time.textContent = (moment.getFullYear() === new Date().getFullYear() ? local : localWithYear).format(moment);
      time.title = moment.toString();
    }
    document.getElementById("searchbar")?.setAttribute("aria-label", "Search");
    const headings = [...document.querySelectorAll("#result_list thead th")].map((th) => th.textContent.trim());
    for (const cell of document.querySelectorAll("#result_list tbody td")) {
      cell.dataset.label = headings[cell.cellIndex];
    }
  }
  dress();
  document.addEventListener("htmx:afterSwap", dress);

  // A session opens at the row that the link named, or else at the turn that is under way, with what it waits for in view.
  const marked = document.querySelector(".lay-marked");
  const start = marked ?? document.getElementById("lay-now");
  const isFreshVisit = performance.getEntriesByType("navigation")[0]?.type === "navigate";
  if (start && isFreshVisit && start.getBoundingClientRect().top > innerHeight / 2) start.scrollIntoView();
  if (!marked && isFreshVisit) document.querySelector(".lay-turn .lay-call:has(.lay-actions)")?.scrollIntoView({ block: "nearest" });

  document.addEventListener("change", ({ target }) => {
    const [page, across] = ["lay-tick-all", "lay-across"].map((id) => document.getElementById(id));
    if (target === page || target === across) {
      for (const box of [page, ...document.getElementsByName("_selected_action")]) box.checked = target.checked;
    }
    if (!target.checked && (target === page || target.name === "_selected_action")) {
      for (const box of [page, across]) if (box) box.checked = false;
    }
  });

  // "Show all" and "Show less" leave the text that is being read where it is.
  let scrolled;
  const isWhole = (element) => element.matches(".lay-whole");
  document.addEventListener("htmx:beforeSwap", ({ target }) => isWhole(target) && (scrolled = scrollY));
  document.addEventListener("htmx:afterSwap", ({ target }) => {
    if (!isWhole(target)) return;
    target.firstElementChild.focus({ preventScroll: true });
    scrollTo(scrollX, scrolled);
  });
  document.addEventListener("click", ({ target }) => {
    if (!target.matches(".lay-less")) return;
    const [whole, { top }] = [target.parentElement, target.getBoundingClientRect()];
    whole.replaceChildren();
    whole.nextElementSibling.focus({ preventScroll: true });
    scrollBy(0, whole.nextElementSibling.getBoundingClientRect().top - top);
  });

  // The second click of a double click may land on a button that was not there for the first, even on another page.
  const noteClick = ({ x, y }) => (sessionStorage.layClick = JSON.stringify({ x, y, at: Date.now() }));
  document.addEventListener("click", (event) => {
    if (!event.detail || !event.target.closest(".lay-button")) return;
    const last = JSON.parse(sessionStorage.layClick ?? "null");
    const isSameSpot = last && Math.hypot(event.x - last.x, event.y - last.y) < SAME_SPOT_PX;
    if (isSameSpot && Date.now() - last.at < DOUBLE_CLICK_MS) {
      event.preventDefault();
      event.stopPropagation();
    } else {
      noteClick(event);
    }
  }, true);
  // The same goes for a button that an update has just put under the pointer.
  document.addEventListener("lay:buttonMoved", ({ detail }) => noteClick(detail));

  // A login in another tab replaces the CSRF token that this page was given.
  document.addEventListener("submit", ({ target }) => {
    const prefix = `${document.getElementById("lay-act").dataset.csrfCookie}=`;
    const token = document.cookie.split("; ").find((each) => each.startsWith(prefix))?.slice(prefix.length);
    if (token && target.elements.csrfmiddlewaretoken) target.elements.csrfmiddlewaretoken.value = token;
  }, true);

  // By way of the history, the page that one came from is still scrolled to where it was.
  document.getElementById("lay-back")?.addEventListener("click", (event) => {
    if (document.referrer !== event.target.href.split("#")[0] || history.length < 2) return;
    event.preventDefault();
    history.back();
  });

  document.getElementById("lay-messages").addEventListener("click", ({ currentTarget }) => {
    if (getSelection().isCollapsed) currentTarget.replaceChildren();
  });
})();
