/** A seeded source of chance (mulberry32). */
class Random {
  constructor(seed) {
    this.state = Math.imul(seed, 0x9e3779b1);
  }

  fraction() {
    let mixed = (this.state = (this.state + 0x6d2b79f5) | 0);
    mixed = Math.imul(mixed ^ (mixed >>> 15), mixed | 1);
    mixed ^= mixed + Math.imul(mixed ^ (mixed >>> 7), mixed | 61);
    return ((mixed ^ (mixed >>> 14)) >>> 0) / 2 ** 32;
  }

  /** Both ends included. */
  between(least, most) {
    return least + Math.floor(this.fraction() * (most - least + 1));
  }

  chance(probability) {
    return probability > 0 && this.fraction() < probability;
  }

  pick(items) {
    return items[this.between(0, items.length - 1)];
  }

  text(length) {
    return Array.from({ length }, () => this.pick("bcdfghjklmnpqrstvwxz23456789")).join("");
  }
}

module.exports = { Random };
