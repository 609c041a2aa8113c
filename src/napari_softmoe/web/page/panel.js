/** The grading controls: a view of a `Session`. */
class Panel {
  /** Whether the rater has typed in the comment box since it was last saved. */
  isEdited = false;
  listedIndex = -1;

  /** @param {Session} session */
  constructor(session) {
    this.session = session;
    const { worklist } = session;
    for (const answer of ROUND.answers) {
      element("answers").append(answerButton(answer));
      onClick(`answer-${answer.key}`, () => {
        this.endComment();
        session.answer(answer);
      });
    }
    for (const index of worklist.indices) {
      element("cases").append(Object.assign(document.createElement("button"), { type: "button", id: `case-${index}` }));
      onClick(`case-${index}`, () => session.move(() => worklist.go(index)));
    }
    onClick("back", () => session.move(() => worklist.back()));
    onClick("skip", () => session.move(() => worklist.skip()));
    onClick("hotspot", () => session.nextHotspot());
    onClick("undo", () => session.undo());
    onClick("flag", () => session.toggleFlag());
    this.followComment(input("comment"));
    setText("rater", `Grading as ${ROUND.rater}`);
    setText("research-use", ROUND.notice);
    session.addEventListener("leaving", () => this.endComment());
    session.addEventListener("change", () => this.show());
  }

  /** @param {HTMLInputElement} box */
  followComment(box) {
    box.maxLength = ROUND.max_comment;
    box.addEventListener("input", () => {
      this.isEdited = true;
    });
    box.addEventListener("blur", () => this.saveComment());
    box.addEventListener("keydown", (event) => {
      // In Chinese and Japanese, Enter also chooses a word.
      if (["Enter", "Escape"].includes(event.key) && !event.isComposing) this.endComment();
    });
    element("filing").addEventListener("click", () => this.endComment(), { capture: true });
    document.addEventListener("visibilitychange", () => this.saveComment());
  }

  saveComment() {
    if (!this.isEdited) return;
    this.isEdited = false;
    // A paste that is cut at the limit may end in half a character.
    const comment = input("comment")
      .value.trim()
      .replace(/\p{Surrogate}/gu, "");
    if (comment !== this.session.gradeAt(this.session.index).comment) this.session.comment(comment);
  }

  endComment() {
    this.saveComment();
    element("comment").blur();
  }

  show() {
    const { session } = this;
    const grade = session.gradeAt(session.index);
    const isShown = session.stage.shown !== null;
    setText("title", `Case ${session.index + 1} of ${ROUND.cases.length}`);
    setText("caption", isShown || session.notice.text ? ROUND.cases[session.index].caption : "Loading…");
    for (const { key } of ROUND.answers) setPressed(`answer-${key}`, key === answerOf(grade)?.key);
    element("answers").setAttribute("aria-busy", String(!session.isReady));
    setPressed("flag", grade.flagged);
    if (!this.isEdited && input("comment").value.trim() !== grade.comment) input("comment").value = grade.comment;
    input("flag").disabled = !isShown;
    input("undo").disabled = !session.undoable.length;
    input("back").disabled = !session.worklist.trail.length;
    setText("saved", session.status.text + (session.awaitsReason ? ASK_WHY : ""));
    element("saved").classList.toggle("waiting", session.status.isWaiting);
    this.showCases();
    this.showNotice();
  }

  showCases() {
    const { keeper, worklist } = this.session;
    for (const index of worklist.indices) {
      const grade = this.session.gradeAt(index);
      const waiting = keeper.isWaiting(ROUND.cases[index].alias);
      const words = [
        gradeWords(grade),
        grade.flagged && "flagged",
        grade.comment && "comment",
        waiting && "not saved yet",
      ];
      setText(`case-${index}`, `${index + 1}. ${words.filter(Boolean).join(", ")}`);
      element(`case-${index}`).setAttribute("aria-current", String(index === worklist.index));
      element(`case-${index}`).tabIndex = index === worklist.index ? 0 : -1;
    }
    if (this.listedIndex !== worklist.index) {
      const row = element(`case-${worklist.index}`);
      const list = element("cases");
      const hidden = row.offsetTop - list.offsetTop - list.scrollTop;
      // Not scrollIntoView, which would also scroll the buttons away on a low screen.
      if (hidden < 0 || hidden + row.offsetHeight > list.clientHeight) list.scrollTop += hidden - row.offsetHeight;
      this.listedIndex = worklist.index;
    }
    Object.assign(element("bar"), { max: ROUND.cases.length, value: worklist.finished });
    setText("count", `${worklist.finished} of ${ROUND.cases.length}`);
  }

  showNotice() {
    const { keeper, stage, notice, worklist, awaitsReason } = this.session;
    const isWaiting = ROUND.cases.some(({ alias }) => keeper.isWaiting(alias));
    const isFinished = worklist.finished === ROUND.cases.length && !isWaiting && !awaitsReason;
    const problem = (!notice.isGood && notice.text) || keeper.trouble || (stage.isBroken && INCOMPLETE);
    setText("notice", problem || notice.text || (isFinished ? keeper.finishedWords : ""));
    element("notice").classList.toggle("good", !problem);
  }
}
