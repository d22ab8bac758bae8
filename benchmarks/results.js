// The figures of every run, in one file that is written after each.
const fs = require("node:fs");
const os = require("node:os");
const path = require("node:path");

const FILE = "results.jsonl";

function readResults(folder) {
  const file = path.join(folder, FILE);
  return fs.existsSync(file) ? fs.readFileSync(file, "utf8").split("\n").filter(Boolean).map(JSON.parse) : [];
}

/** A contender's first run of a scenario replaces all its earlier ones, so that no median mixes two versions. */
function saveResult(folder, result, { isFirst }) {
  const isReplaced = ({ work, contender }) => isFirst && work === result.work && contender === result.contender;
  const hardware = `${os.availableParallelism()} cores of ${os.cpus()[0].model}, ${Math.round(os.totalmem() / 2 ** 30)} GiB`;
  const results = [...readResults(folder).filter((earlier) => !isReplaced(earlier)), { ...result, hardware }];
  fs.writeFileSync(path.join(folder, FILE), results.map((each) => `${JSON.stringify(each)}\n`).join(""));
}

/** What a contender's runs of a scenario come to, or nothing if none has finished. */
function summarise(results, work, contender) {
  const all = results.filter((result) => result.work === work && result.contender === contender);
  const runs = all.filter((result) => !result.failed);
  if (runs.length === 0) return undefined;
  const sorted = (key) => runs.map((run) => run[key]).sort((a, b) => a - b);
  const middle = (runs.length - 1) / 2;
  return {
    runs: runs.length,
    failed: all.length - runs.length,
    least: (key) => sorted(key)[0],
    most: (key) => sorted(key).at(-1),
    median: (key) => (sorted(key)[Math.floor(middle)] + sorted(key)[Math.ceil(middle)]) / 2,
  };
}

module.exports = { readResults, saveResult, summarise };
