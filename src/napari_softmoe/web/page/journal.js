/** @type {Grade} */
const NO_GRADE = { grade: null, reason: "", comment: "", flagged: false };

/** Returns a grade as it is once these entries have set their parts. @param {Grade} grade @param {Entry[]} entries */
function withEntries(grade, entries) {
  const result = { grade: grade.grade, reason: grade.reason, comment: grade.comment, flagged: grade.flagged };
  for (const entry of entries) {
    if (entry.parts.includes("grade")) Object.assign(result, { grade: entry.grade, reason: entry.reason });
    if (entry.parts.includes("comment")) result.comment = entry.comment;
    if (entry.parts.includes("flagged")) result.flagged = entry.flagged;
  }
  return result;
}

/** @param {number} clock @param {(string | undefined)[]} earlier */
function timeAfter(clock, earlier) {
  return new Date(Math.max(clock, ...earlier.map((time) => (time ? Date.parse(time) + 1 : 0)))).toISOString();
}

/** One rater's entries in the browser's storage. Each has a key of its own, so two tabs never write over each other. */
class Journal {
  prefix = `softmoe ${ROUND.kind} ${ROUND.rater_key} `;
  /** What the browser would not store, because its storage is full or switched off. @type {Map<string, string>} */
  unstored = new Map();

  /** @param {string} name @param {string} value */
  set(name, value) {
    try {
      localStorage.setItem(this.prefix + name, value);
    } catch {
      this.unstored.set(name, value);
    }
  }

  /** @returns {Map<string, string>} */
  read() {
    try {
      const own = Object.entries(localStorage).filter(([key]) => key.startsWith(this.prefix));
      const stored = new Map(own.map(([key, value]) => [key.slice(this.prefix.length), value]));
      return new Map([...stored, ...this.unstored]);
    } catch {
      return this.unstored;
    }
  }

  /** @param {Entry} entry */
  add(entry) {
    this.set(`entry ${entry.request_id}`, JSON.stringify(entry));
  }

  /** @param {Entry} entry */
  remove(entry) {
    const name = `entry ${entry.request_id}`;
    if (!this.unstored.delete(name)) localStorage.removeItem(this.prefix + name);
  }

  /** Oldest first. @returns {Entry[]} */
  entries() {
    const stored = [...this.read()].filter(([name]) => name.startsWith("entry "));
    return stored.map(([, value]) => JSON.parse(value)).sort((a, b) => Date.parse(a.time) - Date.parse(b.time));
  }
}
