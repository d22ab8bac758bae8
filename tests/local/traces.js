// What a cluster has on the host, found without its own records.
const { execFileSync } = require("node:child_process");
const fs = require("node:fs");

const output = (program, ...parameters) => execFileSync(program, parameters, { encoding: "utf8" }).split("\n");

function attempt(read) {
  try {
    return read();
  } catch {
    // The process has ended.
    return "";
  }
}

/** Processes that work in the cluster's folder, are in one of its cgroups, or have a mount from it. */
function processesOf({ id }) {
  const belongs = (pid) =>
    attempt(() => fs.readlinkSync(`/proc/${pid}/cwd`)).includes(id) ||
    ["cgroup", "mountinfo"].some((file) => attempt(() => fs.readFileSync(`/proc/${pid}/${file}`, "utf8")).includes(id));
  return fs
    .readdirSync("/proc")
    .filter((name) => /^\d+$/.test(name) && belongs(name))
    .map(Number);
}

function tracesOf(record) {
  const { id, network } = record;
  return {
    processes: processesOf(record),
    links: output("ip", "-o", "link").filter((line) => line.includes(`muster${network}`)),
    routes: output("ip", "route", "show", "table", "all").filter((line) => line.includes(`10.${network}.`)),
    cgroups: fs.globSync(`/sys/fs/cgroup/{,*/}*${id}*`),
  };
}

const NO_TRACES = { processes: [], links: [], routes: [], cgroups: [] };

module.exports = { NO_TRACES, processesOf, tracesOf };
