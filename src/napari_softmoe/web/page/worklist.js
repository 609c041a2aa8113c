/** Which case is in front of the rater, and whether an answer can be meant for it. It follows study/worklist.py. */
class Worklist {
  /** @type {number[]} */
  trail = [];
  drawnAt = Infinity;
  lastAnswer = { key: "", at: 0 };

  /** @param {number} count @param {(index: number) => boolean} isOpen */
  constructor(count, isOpen) {
    this.indices = [...Array(count).keys()];
    this.isOpen = isOpen;
    this.index = this.nextOpen(-1) ?? 0;
    this.trail = this.indices.filter((index) => index !== this.index && !isOpen(index));
  }

  get finished() {
    return this.indices.filter((index) => !this.isOpen(index)).length;
  }

  /** Returns the next case that needs an answer, going round to the start. @param {number} after */
  nextOpen(after) {
    return [...this.indices.slice(after + 1), ...this.indices.slice(0, after + 1)].find(this.isOpen);
  }

  /** This and the other moves tell whether the case is now another. @param {number | undefined} index */
  go(index) {
    if (index === undefined || index === this.index) return false;
    this.trail.push(this.index);
    this.turnTo(index);
    return true;
  }

  advance() {
    return this.go(this.nextOpen(this.index));
  }

  skip() {
    return this.index + 1 < this.indices.length ? this.go(this.index + 1) : this.advance();
  }

  back() {
    const index = this.trail.pop();
    if (index !== undefined) this.turnTo(index);
    return index !== undefined;
  }

  /** @param {number} index */
  turnTo(index) {
    this.index = index;
    this.drawnAt = Infinity;
  }

  /** Notes that the case has reached the screen. Tells whether it has only now. */
  drawn() {
    const isNew = this.drawnAt === Infinity;
    if (isNew) this.drawnAt = performance.now();
    return isNew;
  }

  get isReady() {
    return performance.now() - this.drawnAt >= 1000 * ROUND.settle_s;
  }

  /** Tells an answer to this case from a key that bounced, or was meant for the case before. @param {string} key */
  accepts(key) {
    const isDouble = key === this.lastAnswer.key && performance.now() - this.lastAnswer.at < 1000 * ROUND.double_s;
    return this.isReady && !isDouble;
  }

  /** @param {string} key */
  answered(key) {
    this.lastAnswer = { key, at: performance.now() };
  }
}
