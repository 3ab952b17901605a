// The histograms. Their counts cover all results; the clips beside a threshold are those of the page.

const NEAREST = 4;

function percent(share) {
  return share > 0 && share < 0.001 ? "<0.1%" : share > 0.999 && share < 1 ? ">99.9%" : `${(100 * share).toFixed(1)}%`;
}

function tile({ element }, value) {
  const button = document.createElement("button");
  const pictures = all(".strip img", element);
  if (pictures.length) button.append(pictures[pictures.length >> 1].cloneNode());
  button.classList.toggle("unsafe", Boolean(element.querySelector(".unsafe")));
  button.appendChild(document.createElement("b")).textContent = value;
  button.appendChild(document.createElement("span")).textContent = element.querySelector(".id").textContent;
  button.addEventListener("click", () => {
    if (element.hidden) clear.click();
    element.scrollIntoView({ block: "center" });
  });
  return button;
}

function showSides(name, side, threshold) {
  const distance = (card) => Math.abs(card.measurements[name] - threshold);
  const drops = (card) => (side === "over" ? card.measurements[name] > threshold : card.measurements[name] < threshold);
  const nearest = cards.filter((card) => name in card.measurements).sort((a, b) => distance(a) - distance(b));
  for (const id of ["dropped", "kept"]) {
    const own = nearest.filter((card) => drops(card) === (id === "dropped")).slice(0, NEAREST);
    byId(id).replaceChildren(...own.map((card) => tile(card, card.measurements[name])));
  }
  byId("rule").textContent = `skip: {${name}: {${side}: ${threshold}}}`;
  byId("sides").hidden = false;
}

for (const figure of all(".histograms figure")) {
  const counts = JSON.parse(figure.dataset.counts);
  const [side, slider, shade, caption, output] =
    ["select", "input", ".dropped", ".threshold", "output"].map((selector) => figure.querySelector(selector));

  function draw() {
    const place = slider.valueAsNumber;
    const dropped = counts[side.value][place];
    shade.setAttribute("x", side.value === "over" ? place : 0);
    shade.setAttribute("width", side.value === "over" ? slider.max - place : place);
    caption.textContent = slider.ariaValueText = counts.thresholds[place];
    output.value = `drops ${percent(dropped / counts.total)}: ${number(dropped)} of ${number(counts.total)}`;
  }

  figure.addEventListener("input", () => {
    draw();
    for (const other of all(".histograms figure")) other.classList.toggle("chosen", other === figure);
    showSides(figure.dataset.name, side.value, counts.thresholds[slider.valueAsNumber]);
  });
  draw();
}
