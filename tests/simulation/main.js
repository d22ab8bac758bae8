// The program behind scripts/simulate.
const { parseArgs } = require("node:util");
const { measureRollout } = require("./scale.js");
const { simulate } = require("./story.js");

const USAGE = "usage: scripts/simulate [--seeds 100000] [--from 1] | --replay <seed> | --nodes <size>";

function readOptions() {
  const options = Object.fromEntries(["seeds", "from", "replay", "nodes"].map((name) => [name, { type: "string" }]));
  const entries = Object.entries(parseArgs({ options }).values).map(([name, text]) => {
    if (!/^[1-9]\d{0,8}$/.test(text)) throw new Error(`--${name} takes a whole number above zero, not "${text}"`);
    return [name, Number(text)];
  });
  return Object.fromEntries(entries);
}

async function sweep(from, seeds) {
  // Most of the cost of an error is its stack, and the lifecycle makes many that nobody reads.
  Error.stackTraceLimit = 0;
  const started = Date.now();
  let failed = 0;
  for (let done = 1; done <= seeds; done++) {
    const seed = from + done - 1;
    await simulate(seed).catch((error) => {
      failed++;
      console.log(`seed ${seed}: ${error.message.split("\n")[0]}`);
    });
    await new Promise(setImmediate);
    if (done % 1000 === 0 || done === seeds) {
      console.log(`${done} seeds in ${Math.round((Date.now() - started) / 1000)} s: ${failed} failed`);
    }
  }
  if (failed > 0) process.exitCode = 1;
}

async function main() {
  let options;
  try {
    options = readOptions();
  } catch (error) {
    throw new Error(`${error.message}\n${USAGE}`, { cause: error });
  }
  const { seeds = 100_000, from = 1, replay, nodes } = options;
  if (nodes) return console.log(await measureRollout(nodes));
  if (!replay) return sweep(from, seeds);
  await simulate(replay, { print: console.log });
  console.log(`seed ${replay}: every rule held`);
}

main().catch((error) => {
  console.error(error.message);
  process.exitCode = 1;
});
