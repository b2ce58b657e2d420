// Every page works without this script. It adds the theme, the keys, the slider and live updates.
// The only HTML that it inserts is the server's own, in which a log's text is already escaped.
"use strict";

const root = document.documentElement;
if (localStorage.theme) root.dataset.theme = localStorage.theme;

const STOPPED = "The viewer has stopped, or the session has changed. Reload to go on.";
const byId = (id) => document.getElementById(id);
const pause = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

function setParameter(name, value) {
  const address = new URL(location);
  if (value === null) address.searchParams.delete(name);
  else address.searchParams.set(name, value);
  history.replaceState(null, "", address);
}

function switchTheme() {
  const preferred = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const now = root.dataset.theme ?? preferred;
  localStorage.theme = root.dataset.theme = now === "dark" ? "light" : "dark";
}

function onKey(event) {
  if (event.key === "Escape") byId("q").blur();
  if (event.target.matches("input[type=search]") || event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.key === "/") {
    event.preventDefault();
    byId("q").focus();
  } else if (event.key === "j" || event.key === "k") {
    const stops = [...document.querySelectorAll(".stop")];
    const here = stops.indexOf(document.activeElement.closest(".stop"));
    const inView = (stop) => stop.getBoundingClientRect().top > 0;
    (here < 0 ? stops.find(inView) : stops[here + (event.key === "j" ? 1 : -1)])?.focus();
  }
}

const get = (address) => fetch(address).then((got) => (got.ok ? got : null), () => null);

async function updateHeading() {
  const response = await get(byId("heading").dataset.address);
  if (response) byId("heading").innerHTML = await response.text();
}

// Reasoning that the reader has unfolded stays so while it streams.
function replaceTail(html) {
  const open = byId("tail").querySelector("details[open]");
  byId("tail").innerHTML = html;
  if (open) byId("tail").querySelector("details")?.setAttribute("open", "");
}

// Not every event is in the transcript, so a link to one that is not goes to the next that is.
function goToEvent() {
  const seq = /^#e(\d+)$/.exec(location.hash)?.[1];
  if (!seq || byId(`e${seq}`)) return;
  const stops = [...document.querySelectorAll(".stop")];
  (stops.find((stop) => Number(stop.id.slice(1)) >= Number(seq)) ?? stops.at(-1))?.focus();
}

function slide(slider) {
  let shown = slider.value;
  let busy = false;
  slider.addEventListener("input", async () => {
    byId("at-value").value = slider.value;
    if (busy) return;
    busy = true;
    try {
      // One request at a time, for wherever the thumb has got to by then.
      while (shown !== slider.value) {
        shown = slider.value;
        const response = await get(`${location.pathname}?part&at=${shown}`);
        byId("sides").innerHTML = response ? await response.text() : STOPPED;
      }
      setParameter("at", shown);
    } finally {
      busy = false;
    }
  });
}

async function follow(items) {
  let atEnd = "atEnd" in items.dataset;
  let tail = null;
  const distanceToEnd = () => root.scrollHeight - scrollY - innerHeight;
  if (atEnd && !byId("live").hidden && !location.hash) byId("end").scrollIntoView();
  for (;;) {
    await pause(atEnd ? 500 : 150);
    if (document.hidden || (!atEnd && distanceToEnd() > 2 * innerHeight)) continue;
    const response = await get(`${items.dataset.more}?from=${items.dataset.next}`);
    if (!response) {
      byId("live").hidden = true;
      byId("end").textContent = STOPPED;
      return;
    }
    const more = await response.json();
    const keepUp = atEnd && distanceToEnd() < 120;
    const changed = more.items.trim() || (tail !== null && more.tail !== tail);
    items.insertAdjacentHTML("beforeend", more.items.trim());
    if (more.tail !== tail) replaceTail((tail = more.tail));
    items.dataset.next = more.next;
    atEnd = more.atEnd;
    if (atEnd && (more.items.trim() || more.live === byId("live").hidden)) await updateHeading();
    if (atEnd) byId("later")?.remove();
    else if (byId("later")) byId("later").search = `?from=${more.next}`;
    if (keepUp && changed) byId("end").scrollIntoView();
  }
}

addEventListener("DOMContentLoaded", () => {
  setParameter("token", null); // The cookie has it now, and a bookmark should not.
  byId("theme").addEventListener("click", switchTheme);
  addEventListener("keydown", onKey);
  if (byId("heading")?.hasAttribute("data-partial")) updateHeading();
  if (byId("at")) slide(byId("at"));
  if (byId("items")) {
    goToEvent();
    follow(byId("items"));
  }
});
