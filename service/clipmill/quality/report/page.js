"use strict";

const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const [search, order, clear, shown, list, nothing, viewer] =
  ["search", "order", "clear", "shown", "cards", "nothing", "viewer"].map((id) => document.getElementById(id));
const levelled = (text) => text.normalize("NFKC").toLowerCase();

const cards = all(".card").map((element) => ({
  element,
  facets: new Set(element.dataset.facets.split(" ")),
  confidence: Number(element.dataset.confidence),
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
  shown.value = `${clear.disabled ? "" : `${count.toLocaleString("en")} of `}${cards.length.toLocaleString("en")} clips`;
  nothing.hidden = count > 0;
  if (list.getBoundingClientRect().top < 0) scrollTo(0, 0);
}

document.addEventListener("input", filter);
clear.addEventListener("click", () => {
  for (const box of all("input:checked")) box.checked = false;
  search.value = "";
  filter();
});
order.addEventListener("change", () => {
  const sorted = order.value === "confidence" ? [...cards].sort((a, b) => a.confidence - b.confidence) : cards;
  for (const { element } of sorted) list.append(element);
});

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
