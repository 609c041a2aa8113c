const ASK_WHY = " Why? Press 4, 5 or 6, or 3 for no reason.";

/** One rater going through a round, as in the grading window. It fires "change". */
class Session extends EventTarget {
  /** Counts the cases that were opened, so that what arrives late for an earlier one is ignored. */
  turn = 0;
  since = 0;
  awaitsReason = false;
  /** The turn in which a grade is on its way. */
  savingIn = -1;
  /** @type {{index: number, before: Grade}[]} */
  undoable = [];
  /** @type {Entry | null} */
  lastEntry = null;
  status = { text: "", isWaiting: false };
  notice = { text: "", isGood: false };

  /** @param {Keeper} keeper @param {Stage} stage @param {Toolbar} toolbar */
  constructor(keeper, stage, toolbar) {
    super();
    this.keeper = keeper;
    this.stage = stage;
    this.toolbar = toolbar;
    this.worklist = new Worklist(ROUND.cases.length, (index) => this.gradeAt(index).grade === null);
    keeper.addEventListener("change", () => this.changed());
    keeper.addEventListener("resume", () => this.gradeAt(this.index).grade && this.move(() => this.worklist.advance()));
    keeper.addEventListener("news", (event) => this.tell(/** @type {CustomEvent} */ (event).detail));
    keeper.addEventListener("good news", (event) => this.tell(/** @type {CustomEvent} */ (event).detail, true));
    stage.addEventListener("change", () => this.stageChanged());
  }

  get index() {
    return this.worklist.index;
  }

  /** @param {number} index */
  gradeAt(index) {
    return this.keeper.gradeOf(ROUND.cases[index].alias);
  }

  /** Whether a key would now grade the case. Without a connection, a grade need not wait for the one before. */
  get isReady() {
    return this.worklist.isReady && (this.savingIn !== this.turn || Boolean(this.keeper.trouble));
  }

  changed() {
    this.dispatchEvent(new Event("change"));
  }

  /** @param {string} text */
  tell(text, isGood = false) {
    this.notice = { text, isGood };
    this.changed();
  }

  /** @param {() => boolean} move */
  move(move) {
    this.dispatchEvent(new Event("leaving"));
    if (move()) this.open();
  }

  open() {
    this.turn += 1;
    this.awaitsReason = false;
    this.worklist.turnTo(this.index);
    this.stage.clear();
    this.tell("");
    this.load(this.turn);
  }

  /** @param {number} turn */
  async load(turn) {
    const { alias } = ROUND.cases[this.index];
    try {
      // The showing is on record before the heatmap is on screen.
      await this.keeper.noteShowing(alias);
      if (turn !== this.turn) return;
      const loaded = await loadCase(alias);
      if (turn !== this.turn) return;
      this.toolbar.turnTo(alias);
      this.stage.show(loaded);
      this.since = performance.now();
      this.tell("");
    } catch (error) {
      if (turn !== this.turn) return;
      this.tell(/** @type {Error} */ (error).message);
      if (!(error instanceof Refusal)) setTimeout(() => turn === this.turn && this.load(turn), RETRY_MS);
    }
  }

  stageChanged() {
    if (this.stage.isSharp && this.worklist.drawn()) {
      setTimeout(() => this.changed(), 1000 * ROUND.settle_s + 2);
      const next = this.worklist.nextOpen(this.index);
      // If it cannot be loaded, the rater hears of that when they get to it.
      if (next !== undefined) loadCase(ROUND.cases[next].alias).catch(() => {});
    }
    this.changed();
  }

  /**
   * Saves some parts of a case's grade, and says so once they are safe.
   * @param {number} index @param {Partial<Grade>} change @param {Part} part @param {string} words
   * @param {object} display
   */
  async save(index, change, part, words, display = this.toolbar.display) {
    const { alias, heatmap_hash } = ROUND.cases[index];
    const seconds = Math.round((performance.now() - this.since) / 10) / 100;
    this.since = performance.now();
    const request_id = [...crypto.getRandomValues(new Uint32Array(4))].map((word) => word.toString(36)).join("_");
    const about = { request_id, case: alias, heatmap_hash, time: this.keeper.timeFor(alias), seconds, display };
    const entry = { ...NO_GRADE, ...change, ...about, parts: [part] };
    const kept = this.keeper.keep(entry);
    const subject = `case ${index + 1}, ${words}`;
    this.lastEntry = entry;
    this.status = { text: `Not saved yet: ${subject}.`, isWaiting: true };
    this.tell("");
    const receipt = await kept;
    if (entry === this.lastEntry) {
      const outcome = receipt.problem ? "Not saved" : this.keeper.safeWord;
      this.status = { text: `${outcome}: ${subject}.`, isWaiting: Boolean(receipt.problem) };
    }
    if (receipt.problem) this.tell(`Not saved: ${subject}. ${receipt.problem}`);
    this.changed();
    return receipt;
  }

  /** Takes a grade from a key or a click. A second "limited" gives no reason. @param {Answer} answer */
  async answer({ key, grade, reason, words }) {
    const { index, turn } = this;
    const before = this.gradeAt(index);
    const isPlainlyLimited = grade === "limited" && !reason;
    if (isPlainlyLimited && this.awaitsReason && this.isReady) {
      this.worklist.answered(key);
      this.awaitsReason = false;
      this.move(() => this.worklist.advance());
      return this.changed();
    }
    if (!this.isReady || !this.worklist.accepts(key)) return;
    const refusal = this.stage.shown?.refusals[grade];
    if (refusal && before.grade !== grade) return this.tell(refusal);
    this.worklist.answered(key);
    this.awaitsReason = false;
    const step = { index, before };
    if (answerOf(before)?.key !== key) this.undoable = [...this.undoable.slice(1 - ROUND.undo_steps), step];
    if (!isPlainlyLimited) this.savingIn = turn;
    const { problem, delayed } = await this.save(index, { grade, reason }, "grade", words.toLowerCase());
    if (this.savingIn === turn && !isPlainlyLimited) this.savingIn = -1;
    if (problem) this.undoable = this.undoable.filter((other) => other !== step);
    // The case must not change under the hands of a rater who has gone on to something else.
    const isTyping = document.activeElement === element("comment");
    if (!problem && !delayed && !isTyping && turn === this.turn) {
      this.awaitsReason = isPlainlyLimited;
      if (!isPlainlyLimited) this.move(() => this.worklist.advance());
    }
    this.changed();
  }

  /** Gives the case that was graded last the grade that it had before, or none, and turns to it. */
  undo() {
    this.dispatchEvent(new Event("leaving"));
    const step = this.undoable.pop();
    if (!step) return;
    const { grade, reason } = step.before;
    this.save(step.index, { grade, reason }, "grade", `${gradeWords(step.before).toLowerCase()} again`, { undo: true });
    this.worklist.go(step.index);
    this.open();
  }

  nextHotspot() {
    const hotspots = this.stage.shown?.hotspots;
    if (hotspots?.length) this.toolbar.nextHotspot(hotspots);
    else if (hotspots) this.tell("This heatmap has no hotspot.", true);
  }

  /** @param {string} comment */
  comment(comment) {
    this.save(this.index, { comment }, "comment", comment ? "your comment" : "no comment");
  }

  toggleFlag() {
    const flagged = !this.gradeAt(this.index).flagged;
    this.save(this.index, { flagged }, "flagged", flagged ? "flagged" : "not flagged");
  }
}
