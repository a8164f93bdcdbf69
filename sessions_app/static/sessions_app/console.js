// Puts times in the browser's zone, and gives table cells the labels that the phone layout shows.
(() => {
  const local = new Intl.DateTimeFormat(undefined, {
    month: "short", day: "numeric", hour: "2-digit", minute: "2-digit", second: "2-digit", hourCycle: "h23",
  });

  function dress() {
    for (const time of document.querySelectorAll("time[datetime]")) {
      const moment = new Date(time.dateTime);
      time.textContent = local.format(moment);
      time.title = moment.toString();
    }
    document.getElementById("searchbar")?.setAttribute("aria-label", "Search");
    const headings = [...document.querySelectorAll("#result_list thead th")].map((th) => th.textContent.trim());
    for (const cell of document.querySelectorAll("#result_list tbody td")) {
      cell.dataset.label = headings[cell.cellIndex];
    }
  }

  document.addEventListener("DOMContentLoaded", dress);
  document.addEventListener("htmx:afterSwap", dress);

  // A fold that has the focus is moved into each new copy of the page, and the browser scrolls after it.
  let place;
  document.addEventListener("htmx:beforeSwap", () => {
    place = scrollY;
    if (document.activeElement.closest("[hx-preserve]")) {
      const summary = document.activeElement;
      summary.blur();
      setTimeout(() => summary.focus({ preventScroll: true }));
    }
  });
  document.addEventListener("htmx:afterSwap", ({ target }) => {
    scrollTo(scrollX, place);
    if (target.id === "lay-live") {
      for (const fold of target.querySelectorAll("details[open][hx-get]")) htmx.trigger(fold, "toggle");
    }
  });

  // A page that has stopped updating must say so, and one whose login has expired must not be emptied.
  document.addEventListener("htmx:afterRequest", ({ detail }) => {
    if (detail.xhr.readyState === 4 || detail.xhr.status === 0) {
      document.getElementById("lay-offline").hidden = detail.successful === true;
    }
  });
  document.addEventListener("htmx:beforeSwap", ({ detail }) => {
    if (detail.xhr.status === 200 && !detail.serverResponse.includes('id="lay-')) {
      detail.shouldSwap = false;
      location.reload();
    }
  });
})();
