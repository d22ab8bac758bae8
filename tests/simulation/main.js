// The program behind scripts/simulate.
const { availableParallelism } = require("node:os");
const { parseArgs } = require("node:util");
const { measureRollout } = require("./scale.js");
const { simulate } = require("./story/index.js");
const { sweep } = require("./sweep.js");

const USAGE =
  "usage: scripts/simulate [--seeds 100000] [--from 1] [--jobs <cores>] [--digests] | --replay <seed> | --nodes <size>";

function readOptions() {
  const number = /** @type {const} */ ({ type: "string" });
  const numbers = { seeds: number, from: number, jobs: number, replay: number, nodes: number };
  const { digests, ...given } = parseArgs({ options: { ...numbers, digests: { type: "boolean" } } }).values;
  const entries = Object.entries(given).map(([name, text]) => {
    if (!/^[1-9]\d{0,8}$/.test(String(text)))
      throw new Error(`--${name} takes a whole number above zero, not "${text}"`);
    return [name, Number(text)];
  });
  return { ...Object.fromEntries(entries), digests };
}

async function main() {
  let options;
  try {
    options = readOptions();
  } catch (error) {
    throw new Error(`${error.message}\n${USAGE}`, { cause: error });
  }
  const { seeds = 100_000, from = 1, jobs = availableParallelism(), replay, nodes, digests } = options;
  if (nodes) return console.log(await measureRollout(nodes));
  if (!replay) return void (process.exitCode = (await sweep({ from, seeds, jobs, digests })) > 0 ? 1 : 0);
  await simulate(replay, { print: console.log });
  console.log(`seed ${replay}: every rule held`);
}

main().catch((error) => {
  console.error(error.message);
  process.exitCode = 1;
});
