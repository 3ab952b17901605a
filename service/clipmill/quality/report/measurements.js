// The histograms. Their counts cover all results; the clips on either side of the rules are those of the page.

function percent(share) {
  return share > 0 && share < 0.001 ? "<0.1%" : share > 0.999 && share < 1 ? ">99.9%" : `${(100 * share).toFixed(1)}%`;
}

// A slider at its end sets no rule.
const rules = all(".histograms figure").map((figure) => ({ figure, name: figure.dataset.name, ...JSON.parse(figure.dataset.counts), least: 0, most: 1 }));
const breaks = ({ least, most }, value) => typeof value === "number" && (value < least || value > most);

function tile({ element }, text) {
  const button = make("button", { className: element.querySelector(".unsafe") ? "unsafe" : "" });
  const video = element.querySelector("video");
  if (video) button.append(make("img", { src: video.poster, alt: "" }));
  button.append(make("b", { textContent: text }), make("span", { textContent: element.querySelector(".id").textContent }));
  button.addEventListener("click", () => goTo(element.querySelector("[data-label]") ?? element));
  return button;
}

function showSides(moved, threshold) {
  const distance = ({ measurements }) => Math.abs(measurements[moved.name] - threshold);
  const sides = { dropped: [], kept: [] };
  for (const card of cards.filter((one) => moved.name in one.measurements).sort((a, b) => distance(a) - distance(b))) {
    const broken = [moved, ...rules].find((rule) => breaks(rule, card.measurements[rule.name]));
    const { name } = broken ?? moved;
    sides[broken ? "dropped" : "kept"].push(tile(card, `${name} ${card.measurements[name]}`));
  }
  for (const [id, tiles] of Object.entries(sides)) byId(id).replaceChildren(...tiles);

  const set = rules.filter((rule) => sidesOf(rule));
  const rows = JSON.parse(byId("measurements").dataset.rows);
  const share = rows.filter((row) => rules.some((rule, column) => breaks(rule, row[column]))).length / rows.length;
  const isSample = rows.length < moved.total;
  byId("together").textContent = set.length > 1
    ? `Together they drop ${isSample ? "about " : ""}${percent(share)}: ${isSample ? `judged by ${number(rows.length)} clips` : `${number(Math.round(share * rows.length))} of ${number(rows.length)}`}.`
    : "";
  byId("rule").textContent = `skip: {${set.map((rule) => `${rule.name}: {${sidesOf(rule)}}`).join(", ")}}`;
  byId("sides").hidden = false;
}

const sidesOf = ({ least, most }) => [least > 0 && `under: ${least}`, most < 1 && `over: ${most}`].filter(Boolean).join(", ");

for (const rule of rules) {
  const { figure, thresholds } = rule;
  const [[under, over], [left, right]] = [all("input", figure), all(".dropped", figure)];

  function draw(slider) {
    // Crossed thresholds would drop every clip, and a recipe refuses them.
    if (under.valueAsNumber > over.valueAsNumber) (slider === under ? over : under).value = slider.value;
    const [from, to] = [under.valueAsNumber, over.valueAsNumber];
    [rule.least, rule.most] = [under.ariaValueText, over.ariaValueText] = [thresholds[from], thresholds[to]];
    left.setAttribute("width", from);
    right.setAttribute("x", to);
    right.setAttribute("width", over.max - to);
    const dropped = rule.under[from] + rule.over[to];
    figure.querySelector(".threshold").textContent = sidesOf(rule);
    figure.querySelector("output").value = `drops ${percent(dropped / rule.total)}: ${number(dropped)} of ${number(rule.total)}`;
  }

  figure.addEventListener("input", ({ target }) => {
    draw(target);
    showSides(rule, thresholds[target.valueAsNumber]);
  });
  draw(under);
}
