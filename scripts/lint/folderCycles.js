// An ESLint rule: no two folders import each other, directly or through others. Type imports count.
const fs = require("node:fs");
const path = require("node:path");
const ts = require("typescript");

const ROOT = path.resolve(__dirname, "../..");

/** An import as an edge between two entries of the innermost folder that holds both files. */
function edgeOf(file, specifier) {
  const from = path.relative(ROOT, file).split(path.sep);
  const to = path.relative(ROOT, path.resolve(path.dirname(file), specifier.replace(/\.js$/, ".ts"))).split(path.sep);
  const depth = from.findIndex((name, index) => name !== to[index]) + 1;
  return [from.slice(0, depth).join("/"), to.slice(0, depth).join("/")];
}

let graph;

function importGraph() {
  const { config } = ts.readConfigFile(path.join(ROOT, "tsconfig.json"), ts.sys.readFile);
  const edges = ts.parseJsonConfigFileContent(config, ts.sys, ROOT).fileNames.flatMap((file) => {
    const specifiers = ts.preProcessFile(fs.readFileSync(file, "utf8")).importedFiles.map(({ fileName }) => fileName);
    return specifiers.filter((specifier) => specifier.startsWith(".")).map((specifier) => edgeOf(file, specifier));
  });
  return Map.groupBy(edges, ([from]) => from);
}

function reachableFrom(start) {
  graph ??= importGraph();
  const reached = new Set([start]);
  for (const entry of reached) for (const [, to] of graph.get(entry) ?? []) reached.add(to);
  return reached;
}

const isFolder = (entry) => !entry.endsWith(".ts");

module.exports = {
  create(context) {
    const check = ({ source }) => {
      if (typeof source?.value !== "string" || !source.value.startsWith(".")) return;
      const [from, to] = edgeOf(context.filename, source.value);
      if (!isFolder(from) || !reachableFrom(to).has(from)) return;
      const other = [...reachableFrom(to)].find(
        (entry) => entry !== from && isFolder(entry) && reachableFrom(entry).has(from),
      );
      if (other) context.report({ node: source, message: `The folders ${from} and ${other} would import each other.` });
    };
    return { "ImportDeclaration, ImportExpression, ExportAllDeclaration, ExportNamedDeclaration": check };
  },
};
