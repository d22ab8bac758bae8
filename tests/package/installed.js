// The package as users get it: from a clean copy of the checkout, through npm.
const { execFile } = require("node:child_process");
const fs = require("node:fs");
const os = require("node:os");
const path = require("node:path");
const { promisify } = require("node:util");
const { ROOT } = require("../support/engine.js");

/** Resolves to a program's standard output. A failure's message holds all of its output. */
async function run(program, args, options) {
  const result = await promisify(execFile)(program, args, { maxBuffer: 2 ** 26, ...options }).catch((error) => {
    throw new Error(`${error.message}\n${error.stdout}`);
  });
  return result.stdout;
}

const npm = (cwd, ...args) => run("npm", [...args, "--prefer-offline", "--no-audit", "--no-fund"], { cwd });

/** A folder that is removed when the process ends. */
function scratchFolder() {
  const folder = fs.mkdtempSync(path.join(os.tmpdir(), "muster-package-"));
  process.on("exit", () => fs.rmSync(folder, { recursive: true, force: true }));
  return folder;
}

/** What a clone would hold if everything were committed. */
async function copyCheckout(target) {
  const listed = await run("git", ["ls-files", "-z", "--cached", "--others", "--exclude-standard"], { cwd: ROOT });
  const files = listed.split("\0").filter((file) => file && fs.existsSync(path.join(ROOT, file)));
  for (const file of files) fs.cpSync(path.join(ROOT, file), path.join(target, file));
  return target;
}

/** Installs a package into a new, empty project. */
async function installInto(folder, ...npmArguments) {
  fs.mkdirSync(folder, { recursive: true });
  fs.writeFileSync(path.join(folder, "package.json"), "{}");
  await npm(folder, "install", ...npmArguments);
  return folder;
}

async function packAndInstall(folder) {
  fs.rmSync(folder, { recursive: true, force: true });
  const checkout = await copyCheckout(path.join(folder, "checkout"));
  fs.symlinkSync(path.join(ROOT, "node_modules"), path.join(checkout, "node_modules"));
  // Compiling again would take a minute, and fromGit.test.js shows that `prepare` does it.
  fs.cpSync(path.join(ROOT, "dist"), path.join(checkout, "dist"), { recursive: true });
  const quietly = ["--json", "--foreground-scripts=false"];
  const [{ filename }] = JSON.parse(await npm(checkout, "pack", "--ignore-scripts", ...quietly));
  fs.renameSync(path.join(checkout, filename), path.join(folder, "package.tgz"));
  fs.rmSync(checkout, { recursive: true });
  await installInto(path.join(folder, "project"), path.join(folder, "package.tgz"));
  fs.writeFileSync(path.join(folder, "done"), "");
}

let packed;

/** A project with the packed tarball installed. One run of scripts/test makes it once, for all its test files. */
function packedProject() {
  const folder = path.join(process.env.MUSTER_TEST_SHARED ?? scratchFolder(), "packed");
  packed ??= run("flock", [`${folder}.lock`, process.execPath, __filename, folder]).then(() => `${folder}/project`);
  return packed;
}

if (require.main === module && !fs.existsSync(path.join(process.argv[2], "done"))) void packAndInstall(process.argv[2]);

module.exports = { copyCheckout, installInto, npm, packedProject, run, scratchFolder };
