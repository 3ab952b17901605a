// A reviewer's marks. Each is stored under its set, clip, task and text, so it never passes to another answer.

const labels = new Map(all("[data-label]").map((element) => {
  const label = JSON.parse(element.dataset.label);
  const review = JSON.parse(element.closest(".card").dataset.review);
  const key = `clipmill-mark-v2:${JSON.stringify([review.key, label.task, label.text])}`;
  return [element, { ...review, ...label, element, key, sentences: all(".text > .sentence", element) }];
}));
// By key: {verdict: "right", "wrong" or "edited", correction, falseSentences: their places in the answer}.
const marks = new Map();
const undone = [];
const markOf = ({ key }) => marks.get(key) ?? {};
const marked = (...verdicts) => [...labels.values()].filter((label) => verdicts.includes(markOf(label).verdict));

// A page that asks for localStorage before a busy Chromium has registered the page gets an empty one, which silently
// saves nothing. Any reply from the browser comes after that.
const registered = Promise.allSettled([navigator.storage?.persisted()]);

async function withStorage(use) {
  await registered;
  try {
    use(localStorage);
  } catch {
    byId("unsaved").hidden = false;
  }
}

// A mark in memory is never replaced, since it may be the only copy.
async function loadMarks() {
  showMarks();
  await withStorage((storage) => {
    for (const { key } of labels.values()) if (!marks.has(key)) marks.set(key, JSON.parse(storage.getItem(key)));
  });
  showMarks();
  bar.dataset.loaded = "";
}

function storeMark({ key }, mark) {
  marks.set(key, mark);
  withStorage((storage) => (mark ? storage.setItem(key, JSON.stringify(mark)) : storage.removeItem(key)));
  showMarks();
}

function setMark(label, mark) {
  undone.push([label, marks.get(label.key)]);
  storeMark(label, mark);
}

function undo() {
  if (!undone.length) return;
  const [label, mark] = undone.pop();
  storeMark(label, mark);
  goTo(label.element);
}

function showMarks() {
  for (const label of labels.values()) {
    const { verdict = "", correction = "", falseSentences = [] } = markOf(label);
    label.element.dataset.verdict = verdict;
    for (const button of all(".verdicts button", label.element)) button.ariaPressed = button.value === verdict;
    label.sentences.forEach((sentence, place) => sentence.classList.toggle("false", falseSentences.includes(place)));
    Object.assign(label.element.querySelector(".correction"), { textContent: correction, hidden: !correction });
  }
  const [right, wrong, edited] = ["right", "wrong", "edited"].map((verdict) => marked(verdict).length);
  byId("marked").value = `${right} right, ${wrong} wrong, ${edited} edited`;
  byId("undo").disabled = !undone.length;
  byId("references").disabled = !(right + wrong + edited);
  byId("redo").disabled = !(wrong + edited);
  showEstimates();
}

// Like `eval`, which takes texts that differ only in case, width, spaces, hyphens or quotes for one answer.
const same = (a, b) => new Set([a, b].map((text) => levelled(text).replace(/[-‐–_'‘’"“”「」《》\s]/g, ""))).size === 1;

function isWrong(label) {
  const { verdict, correction, falseSentences = [] } = markOf(label);
  return verdict === "wrong" || falseSentences.length > 0 || (verdict === "edited" && !same(correction, label.text));
}

function references() {
  const sampled = new Set([...samples.values()].flatMap(countedOf));
  const filters = JSON.parse(bar.dataset.filters);
  return marked("right", "wrong", "edited").map((label) => {
    const { clip, task, text, categories, sentences } = label;
    const { correction, falseSentences = [] } = markOf(label);
    const right = isWrong(label) ? (correction && !same(correction, text) ? [correction] : []) : [correction ?? text];
    const row = categories && right.length ? { category: right[0] } : { right_answers: right, wrong_answers: isWrong(label) ? [text] : [] };
    if (falseSentences.length) row.false_sentences = falseSentences.map((place) => sentences[place].textContent);
    if (!sampled.has(label)) row.picked_as_example = true;
    if (filters.length) row.drawn_from = filters;
    return JSON.stringify({ schema_version: 3, ...clip, task, ...row });
  });
}

const jobsToRedo = () => [...new Set(marked("wrong", "edited").map(({ job }) => job))];

for (const [name, lines] of [["references", references], ["redo", jobsToRedo]]) {
  byId(name).addEventListener("click", () => {
    const href = URL.createObjectURL(new Blob(lines().map((line) => `${line}\n`), { type: "application/jsonl" }));
    make("a", { href, download: `${name}.jsonl` }).click();
  });
}
byId("undo").addEventListener("click", undo);
addEventListener("storage", ({ key }) => marks.delete(key) && loadMarks());
