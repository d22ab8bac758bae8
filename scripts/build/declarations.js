// Gives the declarations in dist/ their own copy of the types that they take from two packages.
const fs = require("node:fs");
const path = require("node:path");

const declarationsIn = (folder) =>
  fs.readdirSync(folder, { recursive: true }).filter((name) => /\.d\.c?ts$/.test(name));

function write(file, text) {
  fs.mkdirSync(path.dirname(file), { recursive: true });
  fs.writeFileSync(file, text);
}

/** Points imports of a package at a file instead, and returns the text of the declarations that have one. */
function redirect(dist, packageName, target) {
  return declarationsIn(dist).flatMap((name) => {
    const file = path.join(dist, name);
    const relative = `"./${path.relative(path.dirname(file), target).replaceAll(path.sep, "/")}"`;
    const text = fs.readFileSync(file, "utf8").replaceAll(`"${packageName}"`, relative);
    if (!text.includes(relative)) return [];
    write(file, text);
    return [text];
  });
}

/** The client is not installed with Muster. Only the models that are named are copied. */
function copyKubernetesTypes(client, dist) {
  const target = path.join(dist, "types/kubernetes");
  const read = (file) => fs.readFileSync(path.join(client, "dist", file), "utf8");
  const isModel = (name) => fs.existsSync(path.join(client, `dist/gen/models/${name}.d.ts`));
  const importers = redirect(dist, "@kubernetes/client-node", path.join(target, "index.js"));
  // The client's types.d.ts needs the first two.
  const models = new Set([
    "V1ListMeta",
    "V1ObjectMeta",
    ...importers
      .join()
      .match(/\w*V\d\w+/g)
      .filter(isModel),
  ]);
  for (const name of models) {
    const text = read(`gen/models/${name}.d.ts`);
    for (const [, imported] of text.matchAll(/from '\.\.\/models\/(\w+)\.js'/g)) models.add(imported);
    write(path.join(target, `models/${name}.d.ts`), text.replaceAll("'../../types.js'", "'../types.js'"));
  }
  write(path.join(target, "types.d.ts"), read("types.d.ts").replace("./api.js", "./index.js"));
  const exported = [...models].map((name) => `export type { ${name} } from "./models/${name}.js";\n`);
  write(path.join(target, "index.d.ts"), exported.join(""));
}

/** zod's locales do not compile without `esModuleInterop`, which Pulumi's templates leave off, so the copy has none. */
function copyZodTypes(zod, dist) {
  const target = path.join(dist, "types/zod");
  redirect(dist, "zod", path.join(target, "index.cjs"));
  redirect(dist, "zod/v4/core", path.join(target, "v4/core/index.cjs"));
  const wanted = declarationsIn(zod).filter((name) => /^(index|v4[/\\](core|classic)[/\\].+)\.d\.cts$/.test(name));
  for (const name of wanted) write(path.join(target, name), fs.readFileSync(path.join(zod, name)));
  write(path.join(target, "v4/locales/index.d.cts"), "export {};\n");
}

module.exports = { copyKubernetesTypes, copyZodTypes };
