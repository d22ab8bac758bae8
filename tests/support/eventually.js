const { setTimeout: delay } = require("node:timers/promises");

/** Resolves with the first truthy result of `probe`. A probe that throws is tried again until the time is up. */
async function eventually(what, probe, timeoutMs = 90_000) {
  const deadline = Date.now() + timeoutMs;
  for (;;) {
    let cause;
    try {
      const result = await probe();
      if (result) return result;
    } catch (error) {
      cause = error;
    }
    if (Date.now() > deadline) throw new Error(`Timed out waiting until ${what}`, { cause });
    await delay(100);
  }
}

module.exports = { eventually };
