// Plays a range of seeds on several processes, of which this file is also the program.
const { fork } = require("node:child_process");
const { once } = require("node:events");

const REPORT_EVERY = 1000;

/**
 * Resolves to how many seeds failed. Faults and digests go to standard output in the order of their seeds, and the
 * names of what came up into `seen`.
 */
async function sweep({ from, seeds, jobs, digests = false, everyday = false, seen = new Set() }) {
  const started = Date.now();
  let [done, failed] = [0, 0];
  let next = from;
  const results = new Map();
  const count = ({ seed, fault, digest, happenings }) => {
    for (const name of happenings) seen.add(name);
    results.set(seed, [digest, fault].filter(Boolean).join(" "));
    for (; results.has(next); results.delete(next++)) {
      if (results.get(next)) console.log(`seed ${next}: ${results.get(next)}`);
    }
    if (fault) failed++;
    if (++done % REPORT_EVERY === 0 || done === seeds) {
      console.error(`${done} seeds in ${Math.round((Date.now() - started) / 1000)} s: ${failed} failed`);
    }
  };
  const share = (_, job) =>
    once(
      fork(__filename, [from + job, from + seeds, jobs, Number(digests), Number(everyday)].map(String)).on(
        "message",
        count,
      ),
      "close",
    );
  await Promise.all(Array.from({ length: Math.min(jobs, seeds) }, share));
  if (done < seeds) throw new Error(`A process died, so only ${done} of ${seeds} seeds were played`);
  return failed;
}

async function playShare(numbers) {
  const [first, end, step, digests, everyday] = numbers;
  const { simulate } = everyday ? require("./story/everyday.js") : require("./story/index.js");
  const { Transcript } = require("./world/transcript.js");
  // Most of the cost of an error is its stack, and the lifecycle makes many that nobody reads.
  Error.stackTraceLimit = 0;
  for (let seed = first; seed < end; seed += step) {
    const transcript = digests ? new Transcript() : undefined;
    const happenings = [];
    const fault = await simulate(seed, { transcript }).then(
      (world) => void happenings.push(...world.seen.keys()),
      (error) => error.message.split("\n")[0] || "it failed without a message",
    );
    await new Promise((resolve) =>
      process.send({ seed, fault, happenings, digest: transcript?.digest() }, () => setImmediate(resolve)),
    );
    if (!process.connected) return;
  }
  process.disconnect();
}

if (require.main === module) void playShare(process.argv.slice(2).map(Number));

module.exports = { sweep };
