// Plays a timeline: from a file where the browser can, and otherwise from the clip that contains the position.
// A source is { url, startS, endS }, with `file` if it is a whole file.

// Playback stops this long before `stopS`, so that the frame on screen is still in the selection.
const STOP_MARGIN_S = 0.04;

class TimelinePlayer {
  timeline = null;
  /** The position at which playback pauses once, or null. Seeking past it cancels it. */
  stopS = null;
  #source = null;
  #seconds = 0;
  #shouldResume = false;
  #animationFrame;

  /** `errorElement` replaces `video` where there is no footage. `directoryUrls` has the alternative URLs of each directory. */
  constructor(video, errorElement, table, directoryUrls, onProgress) {
    Object.assign(this, { video, errorElement, table, directoryUrls, onProgress });
    video.addEventListener("error", () => this.#tryNextSource());
    video.addEventListener("ended", () => this.#continuePlayback());
    video.addEventListener("play", () => (this.#shouldResume = true));
    for (const type of ["play", "timeupdate", "seeking"]) video.addEventListener(type, () => this.#reportProgress());
  }

  /** The position on the timeline. */
  get seconds() {
    if (this.#source && this.video.readyState) this.#seconds = this.#source.startS + this.video.currentTime;
    return this.#seconds;
  }

  /** Whether a whole file is on screen. A clip already has its zone and box in its pixels. */
  get showsFile() {
    return Boolean(this.#source?.file);
  }

  #getFileSources(file) {
    const [directoryIndex, name] = file.link ?? [];
    const endS = this.table.rows.end_s[file.high - 1];
    return (file.sources ??= (this.directoryUrls[directoryIndex] ?? []).map((url) => (
      { url: `${url}/${name}`, startS: file.shift, endS, file }
    )));
  }

  /** Of overlapping clips, returns the one that ends last. */
  findSource(timeline, seconds) {
    const isUsable = ({ startS, endS, hasFailed }) => !hasFailed && startS <= seconds && seconds <= endS;
    const clip = (timeline.clips ?? []).filter(isUsable).sort((a, b) => b.endS - a.endS)[0];
    return clip ?? this.#getFileSources(getFileAt(timeline, seconds)).find(isUsable) ?? null;
  }

  #describeMissingSource(timeline, seconds) {
    const file = getFileAt(timeline, seconds);
    if (file.error) return file.error;
    if (seconds > this.table.rows.end_s[file.high - 1]) return "There is no footage of this moment.";
    if ([...this.#getFileSources(file), ...(timeline.clips ?? [])].some(({ hasFailed }) => hasFailed)) {
      return "The footage cannot be opened from here. Write the report with --clips to include clips of its events.";
    }
    return "Only the first events have clips, and this moment is in none of them.";
  }

  seek(timeline, seconds, resume = !this.video.paused) {
    const { video } = this;
    const source = this.findSource(timeline, seconds);
    if (source !== this.#source) {
      video.defaultPlaybackRate = video.playbackRate;
      if (source) video.src = source.url;
      else video.removeAttribute("src");
      video.load();
    }
    if (seconds >= this.stopS - STOP_MARGIN_S) this.stopS = null;
    this.timeline = timeline;
    this.#source = source;
    this.#seconds = seconds;
    this.#shouldResume = resume;
    if (!resume) video.pause(); // Before the seek, since Chromium otherwise pauses slightly past the target.
    if (source) video.currentTime = seconds - source.startS;
    if (source && resume) this.#play();
    video.hidden = !source;
    this.errorElement.hidden = Boolean(source);
    if (!source) this.errorElement.textContent = this.#describeMissingSource(timeline, seconds);
  }

  togglePlayback() {
    if (this.video.paused) this.#play();
    else this.video.pause();
  }

  #play() {
    this.video.play().catch(() => {}); // The promise is rejected if a new source interrupts it.
  }

  #tryNextSource() {
    if (!this.#source || !this.video.error) return;
    this.#source.hasFailed = true;
    this.seek(this.timeline, this.#seconds, this.#shouldResume);
  }

  /** After a file, continues with the timeline's next file, however long the gap. After a clip, with any that overlaps it. */
  #continuePlayback() {
    const { timeline } = this;
    const source = this.#source;
    if (!source || !this.#shouldResume) return;
    const nextS = source.file ? timeline.files[timeline.files.indexOf(source.file) + 1]?.shift : source.endS + 1e-3;
    if (nextS === undefined || !this.findSource(timeline, nextS)) return;
    if (this.stopS !== null && nextS >= this.stopS - STOP_MARGIN_S) this.stopS = null;
    else this.seek(timeline, nextS, true);
  }

  #reportProgress() {
    cancelAnimationFrame(this.#animationFrame);
    if (this.stopS !== null && this.seconds >= this.stopS - STOP_MARGIN_S) {
      if (this.video.seeking) this.stopS = null;
      else this.seek(this.timeline, this.stopS - STOP_MARGIN_S, false);
    }
    this.onProgress();
    if (!this.video.paused) this.#animationFrame = requestAnimationFrame(() => this.#reportProgress());
  }
}
