// Each clip's player. A video is loaded only while it is near the screen, and an unsafe one only once it is asked for.

class Player {
  isNear = false;
  isPaused = false;

  constructor(element) {
    this.element = element;
    [this.frames, this.times, this.seen] = JSON.parse(element.dataset.frames);
    [this.video, this.slider, this.clock, this.button] =
      ["video", "input", "output", ".pause"].map((selector) => element.querySelector(selector));
    this.slider.addEventListener("input", () => this.showFrame(this.placeAt(this.slider.valueAsNumber)));
    this.slider.addEventListener("change", () => this.slider.blur());
    this.video.addEventListener("play", () => this.follow());
    this.video.addEventListener("error", () => (this.clock.value = "This browser cannot play VP9 video"));
    element.addEventListener("click", ({ target }) => {
      if (target.matches("video, .pause, .reveal")) this.toggle();
      if (target.matches(".enlarge")) this.enlarge();
    });
    const card = element.closest(".card");
    card.addEventListener("click", ({ target: { dataset } }) => {
      if (dataset.seconds) this.seek(1000 * dataset.seconds, 1000 * dataset.end);
    });
    this.events = all(".events button, .timed path", card);
  }

  // To the first frame between these milliseconds or, if there is none, the one that is on the screen then.
  seek(start, end) {
    const place = this.placeAt(start + 1); // A result rounds its times to the millisecond.
    const isEarly = this.times[place] < start - 1 && place + 1 < this.frames.length && this.times[place + 1] < end;
    this.showFrame(isEarly ? place + 1 : place);
  }

  get isHidden() {
    return this.element.classList.contains("unsafe");
  }

  // Among the preview's frames.
  placeAt(milliseconds = 1000 * this.video.currentTime) {
    return Math.min(Math.max(this.times.findLastIndex((time) => time <= milliseconds), 0), this.frames.length - 1);
  }

  update() {
    const { video } = this;
    const isWanted = this.isNear && !this.isHidden;
    if (isWanted && !video.hasAttribute("src")) video.src = video.dataset.src;
    if (!isWanted && video.hasAttribute("src")) {
      video.removeAttribute("src");
      video.load();
      this.isPaused = false;
    }
    // `play` is rejected when a pause or an unloading overtakes it.
    if (isWanted && !this.isPaused) video.play().catch(() => {});
    else video.pause();
    this.button.textContent = isWanted && !this.isPaused ? "Pause" : "Play";
  }

  follow() {
    this.showTime(this.placeAt());
    if (!this.video.paused) requestAnimationFrame(() => this.follow());
  }

  showTime(place) {
    const text = `${(this.times[place] / 1000).toFixed(2)} s, frame ${this.frames[place]}`;
    if (this.clock.value !== text) {
      [this.clock.value, this.slider.value] = [text, this.times[place]];
      const now = (this.times[place] + 1) / 1000;
      for (const one of this.events) one.classList.toggle("now", one.dataset.seconds <= now && now < one.dataset.end);
    }
    this.clock.classList.toggle("seen", this.isPaused && this.seen.includes(this.frames[place]));
  }

  toggle() {
    this.isPaused = !this.isPaused && !this.isHidden;
    this.element.classList.remove("unsafe");
    this.update();
  }

  showFrame(place) {
    if (this.isHidden) return;
    this.isPaused = true;
    this.update();
    this.video.currentTime = (this.times[place] + this.times[place + 1]) / 2000;
    this.showTime(place);
  }

  step(by, toSeen) {
    const places = [...this.frames.keys()].filter((place) => !toSeen || this.seen.includes(this.frames[place]));
    if (by < 0) places.reverse();
    const now = this.placeAt();
    this.showFrame(places.find((place) => (place - now) * by > 0) ?? places[0] ?? now);
  }

  enlarge() {
    const card = this.element.closest(".card");
    this.element.querySelector(".enlarge").textContent = card.classList.toggle("large") ? "Shrink" : "Enlarge";
    card.scrollIntoView({ block: "nearest" });
  }
}

// By card.
const players = new Map(all("[data-frames]").map((element) => [element.closest(".card"), new Player(element)]));
const nearness = new IntersectionObserver((changes) => {
  for (const { target, isIntersecting } of changes) Object.assign(players.get(target), { isNear: isIntersecting }).update();
}, { rootMargin: "200px" });
for (const card of players.keys()) nearness.observe(card);
