"use strict";
// Which clips show, in which order, and which answer the keys act on.

const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const byId = (id) => document.getElementById(id);
const make = (tag, properties) => Object.assign(document.createElement(tag), properties);
const number = (count) => count.toLocaleString("en");
const [search, order, clear, list, bar] = ["search", "order", "clear", "cards", "review"].map(byId);
const levelled = (text) => text.normalize("NFKC").toLowerCase();

const cards = all(".card").map((element) => ({
  element,
  facets: new Set(element.dataset.facets.split(" ")),
  confidence: Number(element.dataset.confidence),
  support: Number(element.dataset.support),
  measurements: JSON.parse(element.dataset.measurements),
  text: levelled(all("h3, .id, .text, .chip", element).map((part) => part.textContent).join("\n")),
}));
// The random sample, in random order, so that any start of it is a random sample too.
const queue = cards
  .filter(({ element }) => element.dataset.lot && element.querySelector("[data-label]"))
  .sort((a, b) => a.element.dataset.lot - b.element.dataset.lot);
let inQueue = queue.length > 0 && !document.querySelector(".similarity");

// A clip must have one of the ticked values in every group that has any, and every word of the search.
function arrange() {
  const groups = all(".group").map((group) => all(":checked", group)).filter((ticked) => ticked.length);
  const words = levelled(search.value).split(/\s+/).filter(Boolean);
  const wanted = { unmarked: '[data-verdict=""]', wrong: '[data-verdict="wrong"], [data-verdict="edited"]' }[byId("marks").value];
  if (groups.length || words.length) inQueue = false;
  const sorted = inQueue ? queue : order.value === "read" ? cards : cards.toSorted((a, b) => a[order.value] - b[order.value]);
  const passing = sorted.filter(({ element, facets, text }) =>
    groups.every((ticked) => ticked.some((box) => facets.has(box.value))) &&
    words.every((word) => text.includes(word)) &&
    (!wanted || element.querySelector(wanted)));
  for (const card of cards) card.element.hidden = !passing.includes(card);
  list.prepend(...passing.map(({ element }) => element));
  clear.disabled = !groups.length && !words.length && !wanted;
  order.hidden = inQueue;
  byId("queue").ariaPressed = inQueue;
  byId("everything").ariaPressed = !inQueue;
  byId("shown").value = `${clear.disabled ? "" : `${number(passing.length)} of `}${number(sorted.length)} clips`;
  byId("nothing").hidden = passing.length > 0;
  if (list.getBoundingClientRect().top < 0) list.scrollIntoView();
  select(null);
}

function clearFilters(toQueue = inQueue) {
  for (const box of all(".group :checked")) box.checked = false;
  search.value = byId("marks").value = "";
  inQueue = toQueue;
  arrange();
}

// An answer, or a card that has none. It is outlined, and it is always on the screen.
let current = null;
const visibleAnswers = () => all(".card:not([hidden]) [data-label]");

function select(element) {
  for (const old of all(".current")) old.classList.remove("current");
  current = element;
  for (const part of element ? [element, element.closest(".card")] : []) part.classList.add("current");
}

function isInView(element) {
  const { top, bottom } = element.getBoundingClientRect();
  return bottom > bar.getBoundingClientRect().bottom + 24 && top < innerHeight - 24;
}

function followScrolling() {
  if (current && !isInView(current.closest(".card"))) select(visibleAnswers().find(isInView) ?? null);
}

function goTo(element) {
  if (!element) return;
  const card = element.closest(".card");
  if (card.hidden) clearFilters(false);
  if (!card.classList.contains("current")) card.scrollIntoView({ block: "start" });
  element.scrollIntoView({ block: "nearest" });
  if (element.getBoundingClientRect().top < bar.offsetHeight) element.scrollIntoView({ block: "start" });
  element.focus({ preventScroll: true });
  select(element);
}

list.addEventListener("pointerdown", ({ target }) => {
  const [answer, card] = [target.closest("[data-label]"), target.closest(".card")];
  if (answer || (card && !card.contains(current))) select(answer ?? card.querySelector("[data-label]") ?? card);
});
list.addEventListener("focusin", ({ target }) => target.closest("[data-label]") && select(target.closest("[data-label]")));
addEventListener("scroll", followScrolling);
addEventListener("resize", () => current?.scrollIntoView({ block: "nearest" }));
// The keys and downloads stay in sight only where they leave room for a clip.
const roomy = matchMedia("(width > 72rem) and (height > 46rem)");
(roomy.onchange = () => (roomy.matches ? bar.append(byId("actions")) : bar.after(byId("actions"))))();
new ResizeObserver(() => document.documentElement.style.setProperty("--bar", `${bar.offsetHeight}px`)).observe(bar);

function markClaims() {
  const threshold = byId("threshold").valueAsNumber;
  for (const claim of all(".claim")) claim.classList.toggle("unsupported", Number(claim.dataset.support) < threshold);
}

for (const control of [search, order, byId("marks"), ...all(".group")]) control.addEventListener("input", arrange);
clear.addEventListener("click", () => clearFilters());
byId("queue").addEventListener("click", () => clearFilters(true));
byId("everything").addEventListener("click", () => clearFilters(false));
byId("threshold").addEventListener("input", markClaims);
byId("facets").open = matchMedia("(width > 72rem)").matches;
byId("self").hidden = !document.querySelector(".self");
byId("tabs").hidden = !queue.length;
arrange();
markClaims();
