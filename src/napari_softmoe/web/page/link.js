const RETRY_MS = 2000;
const PATIENCE_MS = 15000;
const CATCH_UP_MS = 10000;
const NO_CONNECTION = "There is no connection to the server.";

/** The server has understood a request, and will never accept it. */
class Refusal extends Error {}

/**
 * Sends each entry to the server, in order and until it answers. Meanwhile the browser keeps it.
 * @implements {Keeper}
 */
class LinkKeeper extends EventTarget {
  safeWord = "Saved";
  finishedWords = "All cases are graded and saved. Thank you. You can close this page, or change any grade.";
  keepingWords = "Each grade is saved at once. You can close this page, and your link takes you to where you stopped.";
  trouble = "";
  journal = new Journal();
  saved = ROUND.grades;
  /** @type {Entry[]} */
  waiting = [];
  /** @type {Promise<unknown>} */
  queue = Promise.resolve();
  /** Entries are dated by the server's clock, which also dates those from other programs. */
  clockOffset = Date.parse(ROUND.time) - Date.now();

  constructor() {
    super();
    this.sendLeftovers();
    setInterval(() => document.hidden || this.catchUp(), CATCH_UP_MS);
    addEventListener("focus", () => this.catchUp());
  }

  get hasUndelivered() {
    return this.waiting.length > 0;
  }

  /** @param {string} alias */
  gradeOf(alias) {
    const own = this.waiting.filter((entry) => entry.case === alias);
    return withEntries(this.saved[alias] ?? NO_GRADE, own);
  }

  /** @param {string} alias */
  isWaiting(alias) {
    return this.waiting.some((entry) => entry.case === alias);
  }

  /** @param {string} alias */
  timeFor(alias) {
    return timeAfter(Date.now() + this.clockOffset, [this.saved[alias]?.time, this.waiting.at(-1)?.time]);
  }

  /** @param {string} alias */
  async noteShowing(alias) {
    await this.ask(`shown/${alias}`, {});
  }

  /** @param {Entry} entry */
  keep(entry) {
    const delayed = Boolean(this.trouble);
    this.journal.add(entry);
    this.waiting.push(entry);
    const receipt = this.queue.then(() => this.deliver(entry, delayed));
    this.queue = receipt;
    return receipt;
  }

  /** @param {Entry} entry @param {boolean} delayed @returns {Promise<Receipt>} */
  async deliver(entry, delayed) {
    for (;;) {
      try {
        const { outcome } = await this.ask("grades", entry);
        const newer = "This case was changed later, in another window. That change is kept.";
        return this.settle(entry, { delayed, problem: outcome === "outdated" ? newer : undefined });
      } catch (error) {
        const { message } = /** @type {Error} */ (error);
        if (error instanceof Refusal) return this.settle(entry, { problem: message });
        delayed = true;
        this.trouble = `${message} What is not saved yet will be sent as soon as it can be.`;
        this.dispatchEvent(new Event("change"));
        await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
      }
    }
  }

  /** @param {Entry} entry @param {Receipt} receipt */
  settle(entry, receipt) {
    this.journal.remove(entry);
    this.waiting.shift();
    this.trouble = "";
    this.dispatchEvent(new Event("change"));
    return receipt;
  }

  /** Sends what was left by a page that was closed or loaded again too soon. */
  sendLeftovers() {
    for (const entry of this.journal.entries()) {
      if (this.waiting.some((own) => own.request_id === entry.request_id)) continue;
      this.keep(entry).then(
        ({ problem }) => problem && this.dispatchEvent(new CustomEvent("news", { detail: problem })),
      );
    }
  }

  /** Fetches what the rater has said in other windows. */
  catchUp() {
    this.sendLeftovers();
    // A lost connection is reported when the rater does something that needs it.
    this.ask("grades").catch(() => {});
  }

  /** @param {string} address @param {object} [body] @returns {Promise<{grades: SavedGrades, outcome?: string}>} */
  async ask(address, body) {
    const sent = body && {
      method: "POST",
      body: JSON.stringify(body),
      headers: { "Content-Type": "application/json" },
    };
    let response;
    let text;
    try {
      response = await fetch(address, { ...sent, signal: AbortSignal.timeout(PATIENCE_MS) });
      text = await response.text();
    } catch {
      throw new Error(NO_CONNECTION);
    }
    const type = response.headers.get("Content-Type") ?? "";
    if (!response.ok || !type.startsWith("application/json")) {
      // Anything but our own plain sentence is a proxy's page, or that of a network which wants a login.
      if (!type.startsWith("text/plain")) throw new Error(NO_CONNECTION);
      throw [409, 422].includes(response.status) ? new Refusal(text) : new Error(text);
    }
    const answer = JSON.parse(text);
    for (const [alias, grade] of Object.entries(/** @type {SavedGrades} */ (answer.grades))) {
      // Answers can overtake each other.
      if (grade.revision >= (this.saved[alias]?.revision ?? 0)) this.saved[alias] = grade;
    }
    this.dispatchEvent(new Event("change"));
    return answer;
  }
}
