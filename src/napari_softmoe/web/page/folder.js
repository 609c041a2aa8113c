const FILE_KIND = "napari-softmoe grades";
const MAX_FILE_BYTES = 32 * 2 ** 20;

/** @param {any} entry @returns {entry is Entry} */
function isEntry(entry) {
  const texts = ["request_id", "case", "heatmap_hash", "reason", "comment", "time"];
  const hasTexts = texts.every((name) => typeof entry?.[name] === "string");
  return hasTexts && Array.isArray(entry.parts) && !Number.isNaN(Date.parse(entry.time));
}

/**
 * Keeps every entry in the browser, and writes them all into a file when the rater asks.
 * @implements {Keeper}
 */
class FolderKeeper extends EventTarget {
  keepingWords =
    "This browser keeps each grade, so you can go on later. Whenever you stop, press “Save my grades”, " +
    "and send that file to whoever runs the round.";
  journal = new Journal();
  entries = this.journal.entries();

  constructor() {
    super();
    addEventListener("storage", () => this.changed());
    element("filing").hidden = false;
    onClick("save-file", () => this.saveFile());
    onClick("open-file", () => element("file").click());
    element("file").addEventListener("change", () => this.openFile());
    this.changed();
  }

  get safeWord() {
    return this.trouble ? "Kept until this page closes" : "Kept in this browser";
  }

  get trouble() {
    const full = "This browser cannot keep your grades. Press “Save my grades” often, and before you close this page.";
    return this.journal.unstored.size ? full : "";
  }

  get hasUndelivered() {
    return this.entries.length > Number(this.journal.read().get("in the file") ?? 0);
  }

  get finishedWords() {
    const next = this.hasUndelivered
      ? "Now press “Save my grades”, and send that file"
      : "Send the file that you saved";
    return `All cases are graded. Thank you. ${next} to whoever runs the round.`;
  }

  /** The folder may have been exported again, with newer grades from elsewhere. @param {string} alias */
  gradeOf(alias) {
    const exported = ROUND.grades[alias];
    const since = exported ? Date.parse(exported.time) : 0;
    const own = this.entries.filter((entry) => entry.case === alias && Date.parse(entry.time) > since);
    return withEntries(exported ?? NO_GRADE, own);
  }

  isWaiting() {
    return false;
  }

  timeFor() {
    return timeAfter(Date.now(), [ROUND.time, this.entries.at(-1)?.time]);
  }

  /** Exporting the folder has recorded every case as shown. */
  async noteShowing() {}

  /** @param {Entry} entry */
  async keep(entry) {
    this.journal.add(entry);
    this.changed();
    return {};
  }

  changed() {
    this.entries = this.journal.entries();
    element("save-file").classList.toggle("due", this.hasUndelivered);
    this.dispatchEvent(new Event("change"));
  }

  saveFile() {
    this.changed();
    const { round, rater, rater_key, time } = ROUND;
    const file = { format_version: 1, kind: FILE_KIND, round, rater, rater_key, exported: time, entries: this.entries };
    const stamp = new Date().toLocaleString("sv").replaceAll(":", ".");
    const link = document.createElement("a");
    link.href = URL.createObjectURL(new Blob([JSON.stringify(file)], { type: "application/json" }));
    link.download = `grades ${rater} ${stamp}.json`.replace(/[^\p{L}\p{N}.-]+/gu, "_");
    link.click();
    this.journal.set("in the file", String(this.entries.length));
    this.changed();
    this.tell(`Look for ${link.download} among your downloads. Send it to whoever runs the round.`, true);
  }

  async openFile() {
    const chosen = input("file").files?.[0];
    if (!chosen) return;
    let file;
    try {
      file = chosen.size <= MAX_FILE_BYTES ? JSON.parse(await chosen.text()) : null;
    } catch {
      file = null;
    }
    input("file").value = "";
    if (file?.kind !== FILE_KIND || !Array.isArray(file.entries) || !file.entries.every(isEntry)) {
      this.tell(`${chosen.name} is not a file of grades. Choose one that “Save my grades” gave you.`, false);
    } else if (file.rater_key !== ROUND.rater_key) {
      this.tell(`${chosen.name} is from another round or another rater. Choose one of your own.`, false);
    } else {
      for (const entry of file.entries) this.journal.add(entry);
      this.changed();
      this.dispatchEvent(new Event("resume"));
      this.tell(`The grades in ${chosen.name} have been added.`, true);
    }
  }

  /** @param {string} text @param {boolean} isGood */
  tell(text, isGood) {
    this.dispatchEvent(new CustomEvent(isGood ? "good news" : "news", { detail: text }));
  }
}
