// Mocha's usual report, which also leaves its totals in a file for scripts/runTests.js.
const { writeFileSync } = require("node:fs");
const { reporters } = require("mocha");

module.exports = class CountingReporter extends reporters.Spec {
  constructor(runner, options) {
    super(runner, options);
    runner.once("end", () => writeFileSync(options.reporterOption.totals, JSON.stringify(runner.stats)));
  }
};
