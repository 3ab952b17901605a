"use strict";

const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const byId = (id) => document.getElementById(id);
const number = (count) => count.toLocaleString("en");
const [search, order, clear, shown, list, nothing, viewer] =
  ["search", "order", "clear", "shown", "cards", "nothing", "viewer"].map(byId);
const levelled = (text) => text.normalize("NFKC").toLowerCase();

const cards = all(".card").map((element) => ({
  element,
  facets: new Set(element.dataset.facets.split(" ")),
  confidence: Number(element.dataset.confidence),
  support: Number(element.dataset.support),
  measurements: JSON.parse(element.dataset.measurements),
  text: levelled(all("h3, .id, .text, .chip", element).map((part) => part.textContent).join("\n")),
}));

// A clip must have one of the ticked values in every group that has any, and every word of the search.
function filter() {
  const groups = all(".group").map((group) => all(":checked", group)).filter((ticked) => ticked.length);
  const words = levelled(search.value).split(/\s+/).filter(Boolean);
  for (const { element, facets, text } of cards) {
    element.hidden = !(
      groups.every((ticked) => ticked.some((box) => facets.has(box.value))) &&
      words.every((word) => text.includes(word))
    );
  }
  const count = cards.filter(({ element }) => !element.hidden).length;
  clear.disabled = !groups.length && !words.length;
  shown.value = `${clear.disabled ? "" : `${number(count)} of `}${number(cards.length)} clips`;
  nothing.hidden = count > 0;
  if (list.getBoundingClientRect().top < 0) list.scrollIntoView();
}

for (const control of [search, ...all(".group")]) control.addEventListener("input", filter);
clear.addEventListener("click", () => {
  for (const box of all("input:checked")) box.checked = false;
  search.value = "";
  filter();
});

function sort() {
  const sorted = order.value === "read" ? cards : [...cards].sort((a, b) => a[order.value] - b[order.value]);
  for (const { element } of sorted) list.append(element);
}

function markClaims() {
  const threshold = byId("threshold").valueAsNumber;
  for (const claim of all(".claim")) claim.classList.toggle("unsupported", Number(claim.dataset.support) < threshold);
}

order.addEventListener("change", sort);
byId("threshold").addEventListener("input", markClaims);
sort();
markClaims();

let viewed = null;

function view(button) {
  if (!button) return;
  viewed = button;
  viewer.querySelector("img").src = button.querySelector("img").src;
  viewer.querySelector("p").textContent = `${button.title} · ← and → step through the clip · Esc closes`;
  if (!viewer.open) viewer.showModal();
}

list.addEventListener("click", (event) => view(event.target.closest(".strip button")));
viewer.addEventListener("click", () => viewer.close());
viewer.addEventListener("keydown", ({ key }) => {
  if (key === "ArrowLeft") view(viewed.previousElementSibling);
  if (key === "ArrowRight") view(viewed.nextElementSibling);
});
