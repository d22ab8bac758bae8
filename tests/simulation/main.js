// The program behind scripts/simulate.
const { availableParallelism } = require("node:os");
const { parseArgs } = require("node:util");
const { measureRollout } = require("./scale.js");
const { sweep } = require("./sweep.js");

const USAGE =
  "usage: scripts/simulate [--everyday] [--seeds 100000] [--from 1] [--jobs <cores>] [--digests]\n" +
  "       scripts/simulate [--everyday] --replay <seed>\n" +
  "       scripts/simulate --nodes <size>";

function readOptions() {
  const number = /** @type {const} */ ({ type: "string" });
  const numbers = { seeds: number, from: number, jobs: number, replay: number, nodes: number };
  const flag = /** @type {const} */ ({ type: "boolean" });
  const { digests, everyday, ...given } = parseArgs({ options: { ...numbers, digests: flag, everyday: flag } }).values;
  const entries = Object.entries(given).map(([name, text]) => {
    if (!/^[1-9]\d{0,8}$/.test(String(text)))
      throw new Error(`--${name} takes a whole number above zero, not "${text}"`);
    return [name, Number(text)];
  });
  return { ...Object.fromEntries(entries), digests, everyday };
}

async function main() {
  let options;
  try {
    options = readOptions();
  } catch (error) {
    throw new Error(`${error.message}\n${USAGE}`, { cause: error });
  }
  const { seeds = 100_000, from = 1, jobs = availableParallelism(), replay, nodes, digests, everyday } = options;
  if (nodes) return console.log(await measureRollout(nodes));
  if (!replay) return void (process.exitCode = (await sweep({ from, seeds, jobs, digests, everyday })) > 0 ? 1 : 0);
  const { simulate } = everyday ? require("./story/everyday.js") : require("./story/index.js");
  await simulate(replay, { print: console.log });
  console.log(`seed ${replay}: every rule held`);
}

main().catch((error) => {
  console.error(error.message);
  process.exitCode = 1;
});
