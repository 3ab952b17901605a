// The keys and clicks by which a reviewer marks answers and steers the player.

// To call a corrected answer wrong takes nothing back.
function setVerdict(label, verdict) {
  if (verdict !== "wrong" || !isWrong(label)) setMark(label, { verdict });
}

function toggleSentence(label, place) {
  if (!label.sentences[place]) return;
  const { correction, falseSentences: before = [] } = markOf(label);
  const falseSentences = before.includes(place) ? before.filter((one) => one !== place) : [...before, place];
  setMark(label, correction || falseSentences.length ? { verdict: correction ? "edited" : "wrong", correction, falseSentences } : null);
}

function edit(label) {
  if (label.element.querySelector("textarea, select")) return;
  const { categories } = label;
  const box = categories
    ? make("select", { size: Math.max(2, Math.min(categories.length, 10)), title: "Enter saves, Esc cancels" })
    : make("textarea", { dir: "auto", title: "Enter saves, Shift+Enter starts a line, Esc cancels" });
  box.append(...(categories ?? []).map((name) => new Option(name, name)));
  Object.assign(box, { value: markOf(label).correction ?? label.text, ariaLabel: `The right ${label.task}` });
  const before = box.value;
  box.addEventListener("keydown", (event) => {
    if (event.isComposing || event.shiftKey || !["Enter", "Escape"].includes(event.key)) return;
    event.preventDefault();
    if (event.key === "Escape") box.value = before;
    label.element.focus();
  });
  if (categories) box.addEventListener("click", () => label.element.focus());
  box.addEventListener("blur", () => {
    const correction = categories ? box.value : box.value.trim();
    if (box.value !== before) {
      const { falseSentences } = markOf(label);
      if (correction === label.text.trim()) setMark(label, { verdict: "right" });
      else setMark(label, correction ? { verdict: "edited", correction, falseSentences } : { verdict: "wrong", falseSentences });
    }
    // Going to another window leaves the box open.
    if (document.activeElement !== box) box.remove();
  });
  label.element.querySelector(".correction").after(box);
  box.focus();
}

function move(by) {
  const answers = visibleAnswers();
  const beyond = (one) => current.compareDocumentPosition(one) & (by > 0 ? Node.DOCUMENT_POSITION_FOLLOWING : Node.DOCUMENT_POSITION_PRECEDING);
  const wanted = (one) => byId("marks").value !== "unmarked" || by < 0 || !one.dataset.verdict;
  if (!current) goTo(answers.filter(wanted).find(isInView) ?? answers.find(wanted));
  else goTo((by > 0 ? answers : answers.reverse()).find((one) => beyond(one) && wanted(one)));
}

// A key never marks an answer that the reviewer cannot see. It shows the answer instead.
function onAnswer(act) {
  return () => {
    if (!current) move(1);
    else if (!isInView(current)) goTo(current);
    else if (labels.has(current)) act(labels.get(current));
  };
}

function onPlayer(act) {
  return (event) => {
    if (!current) move(1);
    const player = players.get(current?.closest(".card"));
    if (player) act(player, event);
  };
}

const markAndMove = (verdict) => onAnswer((label) => (setVerdict(label, verdict), move(1)));
const REPEATING = ["j", "k", "arrowleft", "arrowright"];
const KEYS = new Map(Object.entries({
  j: () => move(1),
  k: () => move(-1),
  r: markAndMove("right"),
  w: markAndMove("wrong"),
  e: onAnswer(edit),
  u: onAnswer((label) => setMark(label, null)),
  z: undo,
  f: onPlayer((player) => player.enlarge()),
  " ": onPlayer((player) => player.toggle()),
  arrowleft: onPlayer((player, { shiftKey }) => player.step(-1, shiftKey)),
  arrowright: onPlayer((player, { shiftKey }) => player.step(1, shiftKey)),
}));
for (let place = 0; place < 9; place++) KEYS.set(`${place + 1}`, onAnswer((label) => toggleSentence(label, place)));

document.addEventListener("keydown", (event) => {
  const key = event.key.toLowerCase();
  const isTyping = event.target.matches("textarea, .said select, #search, #threshold");
  const isOfControl = /^( |arrow)/.test(key) && event.target.matches("input, select, summary, button:not(.card *)");
  const isShortcut = event.altKey || ((event.ctrlKey || event.metaKey) && key !== "z");
  if (isTyping || isOfControl || isShortcut || !KEYS.has(key) || (key === " " && !players.size)) return;
  event.preventDefault();
  followScrolling();
  if (!event.repeat || REPEATING.includes(key)) KEYS.get(key)(event);
});

list.addEventListener("click", ({ target }) => {
  const label = labels.get(target.closest("[data-label]"));
  // Or Space would press the button again.
  if (target.matches(".card button")) current?.focus({ preventScroll: true });
  if (!label) return;
  if (target.matches(".sentence") && getSelection().isCollapsed) toggleSentence(label, label.sentences.indexOf(target));
  else if (!target.matches(".verdicts button")) return;
  else if (target.value === "edited") edit(label);
  else if (target.ariaPressed === "true") setMark(label, null);
  else setVerdict(label, target.value);
});

loadMarks();
