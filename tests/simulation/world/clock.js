const START = Date.UTC(2030, 0, 1);
const isEarlier = (a, b) => a.at < b.at || (a.at === b.at && a.order < b.order);
const timestampOf = (time) => `${new Date(time).toISOString().slice(0, 19)}Z`;

/** Time that jumps to the next timer whenever every promise has settled as far as it can. */
class FakeClock {
  time = START;
  /** How many timers have fired. */
  ticks = 0;
  #heap = [];
  #made = 0;
  #stamp = { second: 0, text: "" };

  now() {
    return this.time;
  }

  get elapsed() {
    return this.time - START;
  }

  /** As Kubernetes writes times: in whole seconds. */
  get timestamp() {
    const second = Math.floor(this.time / 1000);
    if (second !== this.#stamp.second) this.#stamp = { second, text: timestampOf(this.time) };
    return this.#stamp.text;
  }

  after(ms, callback) {
    const heap = this.#heap;
    const timer = { at: this.time + Math.max(0, ms), order: this.#made++, callback };
    let index = heap.length;
    for (; index > 0 && isEarlier(timer, heap[(index - 1) >> 1]); index = (index - 1) >> 1) {
      heap[index] = heap[(index - 1) >> 1];
    }
    heap[index] = timer;
    return () => void (timer.callback = undefined);
  }

  sleep(ms) {
    return new Promise((resolve) => this.after(ms, resolve));
  }

  /** Moves time until the work has settled. */
  async drive(work) {
    let settled = false;
    const result = work.finally(() => (settled = true));
    result.catch(() => {});
    // From inside a promise job, the next tick comes only when no other promise job is left.
    await Promise.resolve();
    for (;;) {
      await new Promise(process.nextTick);
      if (settled) return result;
      let timer;
      do timer = this.#takeFirst();
      while (timer && !timer.callback);
      if (!timer) throw new Error("deadlock: nothing is left that could happen");
      this.time = timer.at;
      this.ticks++;
      timer.callback();
    }
  }

  #takeFirst() {
    const heap = this.#heap;
    const [first] = heap;
    const last = heap.pop();
    if (heap.length === 0) return first;
    let index = 0;
    for (let child = 1; child < heap.length; index = child, child = 2 * child + 1) {
      if (child + 1 < heap.length && isEarlier(heap[child + 1], heap[child])) child++;
      if (!isEarlier(heap[child], last)) break;
      heap[index] = heap[child];
    }
    heap[index] = last;
    return first;
  }
}

module.exports = { FakeClock, timestampOf };
