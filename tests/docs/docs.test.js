const assert = require("node:assert/strict");
const fs = require("node:fs");
const path = require("node:path");
const ts = require("typescript");
const manifest = require("../../package.json");
const { ROOT } = require("../support/engine.js");

const read = (file) => fs.readFileSync(path.join(ROOT, file), "utf8");
const find = (...patterns) =>
  fs.globSync(patterns, { cwd: ROOT, exclude: (name) => path.basename(name) === "node_modules" }).sort();

const pages = find("*.md", "{docs,examples,charts,benchmarks}/**/*.md");

/** Each TypeScript block of a page, padded so that its line numbers are the page's. */
function snippetsOf(page, text) {
  return [...text.matchAll(/^ *```(?:ts|typescript)\n([^]*?)^ *```$/gm)].map((match) => {
    const line = text.slice(0, match.index).split("\n").length;
    return [path.join(ROOT, `${page}.${line}.ts`), "\n".repeat(line) + match[1]];
  });
}

describe("the TypeScript in the docs and examples", () => {
  const snippets = pages.flatMap((page) => snippetsOf(page, read(page)));
  const examples = find("examples/**/*.{ts,mts}").map((file) => path.join(ROOT, file));
  const [wrong] = snippetsOf(
    "wrong.md",
    '```ts\nimport * as muster from "pulumi-muster";\nnew muster.LocalCluster("dev", { versoin: "1.34.3" });\n```',
  );
  let program;

  before(() => {
    const sourceOf = (built) => path.join(ROOT, built.replace("./dist/", "").replace(/\.js$/, ".ts"));
    const paths = Object.entries(manifest.exports).map(([name, built]) => [
      path.posix.join(manifest.name, name),
      [sourceOf(built)],
    ]);
    const options = {
      strict: true,
      noEmit: true,
      skipLibCheck: true,
      types: ["node"],
      typeRoots: [path.join(ROOT, "node_modules/@types")],
      target: ts.ScriptTarget.ES2024,
      module: ts.ModuleKind.Preserve,
      moduleDetection: ts.ModuleDetectionKind.Force,
      paths: Object.fromEntries(paths),
    };
    const unsaved = new Map([...snippets, wrong]);
    const host = ts.createCompilerHost(options);
    host.readFile = (file) => unsaved.get(file) ?? ts.sys.readFile(file);
    program = ts.createProgram([...unsaved.keys(), ...examples], options, host);
  });

  function errorsIn(file) {
    const source = program.getSourceFile(file);
    const diagnostics = [...program.getSyntacticDiagnostics(source), ...program.getSemanticDiagnostics(source)];
    return diagnostics.map(({ start, messageText }) => {
      const { line } = source.getLineAndCharacterOfPosition(start);
      return `${path.relative(ROOT, file)}:${line + 1}: ${ts.flattenDiagnosticMessageText(messageText, "\n")}`;
    });
  }

  it("is checked against the package's own types", () => {
    assert.match(errorsIn(wrong[0]).join(), /:3: .*'versoin' does not exist/);
  });

  it("has no error in a snippet", () => {
    assert.notEqual(snippets.length, 0);
    assert.deepEqual(
      snippets.flatMap(([file]) => errorsIn(file)),
      [],
    );
  });

  it("has no error in an example", () => {
    assert.notEqual(examples.length, 0);
    assert.deepEqual(examples.flatMap(errorsIn), []);
  });
});

describe("the docs", () => {
  it("link only to files that exist", () => {
    const broken = pages.flatMap((page) => {
      const prose = read(page).replace(/^ *```[^]*?^ *```$|`[^`\n]*`/gm, "");
      return [...prose.matchAll(/\]\((?!\w+:)([^)#\s]+)/g)]
        .filter(([, target]) => !fs.existsSync(path.join(ROOT, path.dirname(page), target)))
        .map(([, target]) => `${page} → ${target}`);
    });
    assert.deepEqual(broken, []);
  });
});

describe("the examples", () => {
  it("are each used by a test, or say that they are not run", () => {
    const tests = find("tests/**/*.js").map(read).join("\n");
    const isTested = (name) => new RegExp(`examples(/|", ")${path.parse(name).name}\\b`).test(tests);
    const saysNotRun = (name) => find(`examples/${name}/README.md`).some((page) => /\*\*Not run/.test(read(page)));
    const names = fs.readdirSync(path.join(ROOT, "examples")).filter((name) => !/\.(md|json)$/.test(name));
    assert.deepEqual(
      names.filter((name) => !isTested(name) && !saysNotRun(name)),
      [],
    );
  });
});
