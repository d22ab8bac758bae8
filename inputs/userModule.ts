import { existsSync } from "node:fs";
import { createRequire } from "node:module";
import { join } from "node:path";
import { pathToFileURL } from "node:url";
import { resolvePath } from "./fields.js";
import { InputError, isRecord } from "./parse.js";

export function projectRequire(folder: string): NodeJS.Require {
  return createRequire(join(folder, "/"));
}

/** The exports of a user's module, CommonJS or ES: a path from the project's folder, or a package installed there. */
export async function loadUserModule(
  property: string,
  module: string,
  folder: string,
): Promise<Record<string, unknown>> {
  const refusal = (reason: string) => new InputError([{ property, reason }]);
  const path = resolvePath(module, folder);
  let file: string;
  try {
    file = projectRequire(folder).resolve(/^[.~/]/.test(module) || existsSync(path) ? path : module);
  } catch {
    throw refusal(`there is no module "${module}" in ${folder}`);
  }
  try {
    const loaded = (await import(pathToFileURL(file).href)) as Record<string, unknown>;
    // What `module.exports` holds arrives as the default export, and TypeScript's own default export inside that.
    return { ...loaded, ...(isRecord(loaded.default) && loaded.default) };
  } catch (error) {
    throw refusal(`cannot load "${module}": ${(error as Error).message}`);
  }
}
