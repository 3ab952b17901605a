// A reviewer's marks. Each is stored under its clip, task and text, so it never passes to an answer that has changed.

const labels = new Map(all("[data-label]").map((element) => {
  const [task, text, isCategory] = JSON.parse(element.dataset.label);
  const { clip, job } = JSON.parse(element.closest(".card").dataset.review);
  const key = `clipmill-mark-v1:${JSON.stringify([clip, task, text])}`;
  return [element, { element, clip, job, task, text, isCategory, key }];
}));
// By key: {verdict: "right", "wrong" or "edited", correction}.
const marks = new Map();
const marked = (...verdicts) => [...labels.values()].filter(({ key }) => verdicts.includes(marks.get(key)?.verdict));

function withStorage(use) {
  try {
    use(localStorage);
  } catch {
    byId("unsaved").hidden = false;
  }
}

function load() {
  withStorage((storage) => {
    for (const { key } of labels.values()) marks.set(key, JSON.parse(storage.getItem(key)));
  });
  showMarks();
}

function setMark({ key }, mark) {
  marks.set(key, mark);
  withStorage((storage) => (mark ? storage.setItem(key, JSON.stringify(mark)) : storage.removeItem(key)));
  showMarks();
}

function showMarks() {
  for (const { element, key } of labels.values()) {
    const { verdict = "", correction = "" } = marks.get(key) ?? {};
    for (const button of all(".verdicts button", element)) button.ariaPressed = button.value === verdict;
    Object.assign(element.querySelector(".correction"), { textContent: correction, hidden: !correction });
  }
  const [right, wrong, edited] = ["right", "wrong", "edited"].map((verdict) => marked(verdict).length);
  byId("marked").value = `${right} right, ${wrong} wrong, ${edited} edited`;
  byId("references").disabled = !(right + wrong + edited);
  byId("redo").disabled = !(wrong + edited);
}

function edit(label) {
  if (label.element.querySelector("textarea")) return;
  const box = Object.assign(document.createElement("textarea"), {
    value: marks.get(label.key)?.correction ?? label.text,
    dir: "auto",
    ariaLabel: `The right ${label.task}`,
    title: "Enter saves, Shift+Enter starts a line, Esc cancels",
  });
  const before = box.value;
  box.addEventListener("keydown", (event) => {
    if (event.isComposing || event.shiftKey || !["Enter", "Escape"].includes(event.key)) return;
    event.preventDefault();
    if (event.key === "Escape") box.value = before;
    label.element.focus();
  });
  box.addEventListener("blur", () => {
    const correction = box.value.trim();
    if (box.value !== before) {
      const verdict = !correction ? "wrong" : correction === label.text.trim() ? "right" : "edited";
      setMark(label, verdict === "edited" ? { verdict, correction } : { verdict });
    }
    // Going to another window, as to play the video, leaves the box open.
    if (document.activeElement !== box) box.remove();
  });
  label.element.querySelector(".correction").after(box);
  box.focus();
}

function move(from, by) {
  const visible = all(".card:not([hidden]) [data-label]");
  const next = from ? visible[visible.indexOf(from) + by] : visible.find((one) => one.getBoundingClientRect().top > 0);
  next?.focus({ preventScroll: true });
  next?.closest(".card").scrollIntoView({ block: "nearest" });
  next?.scrollIntoView({ block: "nearest" });
}

document.addEventListener("keydown", (event) => {
  const typing = event.target.matches("textarea, #search, #threshold");
  if (typing || viewer.open || event.ctrlKey || event.metaKey || event.altKey) return;
  const element = event.target.closest("[data-label]") ?? event.target.closest(".card")?.querySelector("[data-label]");
  const label = labels.get(element);
  const key = event.key.toLowerCase();
  if (key === "j" || key === "k") move(element, key === "j" ? 1 : -1);
  else if (!label || event.repeat) return;
  else if (key === "e") edit(label);
  else if (key === "u") setMark(label, null);
  else if (key === "r" || key === "w") {
    setMark(label, { verdict: key === "r" ? "right" : "wrong" });
    move(element, 1);
  } else return;
  event.preventDefault();
});

list.addEventListener("click", ({ target }) => {
  if (!target.matches(".verdicts button")) return;
  const label = labels.get(target.closest("[data-label]"));
  if (target.value === "edited") edit(label);
  else setMark(label, target.ariaPressed === "true" ? null : { verdict: target.value });
});

// Like `eval`, which takes texts that differ only in case, width, spaces, hyphens or quotes for one answer.
const same = (a, b) => new Set([a, b].map((text) => levelled(text).replace(/[-‐–_'‘’"“”「」《》\s]/g, ""))).size === 1;

// One row for each clip and task, though a job that ran twice has two cards.
function references() {
  const groups = Map.groupBy(marked("right", "wrong", "edited"), ({ clip, task }) => JSON.stringify([clip, task]));
  return [...groups.values()].map((group) => {
    const [right, wrong] = [new Set(), new Set()];
    for (const { key, text } of group) {
      const { verdict, correction } = marks.get(key);
      if (verdict === "wrong" || (correction && !same(correction, text))) wrong.add(text);
      if (verdict !== "wrong") right.add(correction ?? text);
    }
    const { clip, task, isCategory } = group[0];
    const rights = [...right].filter((text) => ![...wrong].some((other) => same(text, other)));
    const fields = isCategory && rights.length
      ? { category: rights.at(-1) }
      : { right_answers: rights, wrong_answers: [...wrong] };
    return JSON.stringify({ schema_version: 2, ...clip, task, ...fields });
  });
}

function jobsToRedo() {
  return [...new Map(marked("wrong", "edited").map(({ clip, job }) => [JSON.stringify(clip), job])).values()];
}

for (const [name, lines] of [["references", references], ["redo", jobsToRedo]]) {
  byId(name).addEventListener("click", () => {
    const href = URL.createObjectURL(new Blob(lines().map((line) => `${line}\n`), { type: "application/jsonl" }));
    Object.assign(document.createElement("a"), { href, download: `${name}.jsonl` }).click();
  });
}

addEventListener("storage", load);
load();
