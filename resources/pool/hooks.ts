import { compileFunction } from "node:vm";
import { InputError } from "../../inputs/parse.js";
import { loadUserModule, projectRequire } from "../../inputs/userModule.js";
import type { Hooks } from "../../lifecycle/model/hooks.js";

export const HOOK_NAMES = ["onHealthCheck", "afterJoin", "beforeDrain", "afterDrain"] as const;

/** The hooks of a module, and over them those of a Node program, which arrive as the text that Pulumi serialised. */
export async function loadHooks(module: string | undefined, code: string | undefined, folder: string): Promise<Hooks> {
  return { ...(module && (await fromModule(module, folder))), ...(code && fromCode(code, folder)) };
}

async function fromModule(module: string, folder: string): Promise<Hooks> {
  const exported = await loadUserModule("hooks.module", module, folder);
  const names = HOOK_NAMES.filter((name) => exported[name] !== undefined);
  const refuse = (reason: string) => new InputError([{ property: "hooks.module", reason }]);
  if (names.length === 0) throw refuse(`"${module}" exports none of ${HOOK_NAMES.join(", ")}`);
  const wrong = names.find((name) => typeof exported[name] !== "function");
  if (wrong) throw refuse(`the export ${wrong} of "${module}" is not a function`);
  return Object.fromEntries(names.map((name) => [name, exported[name]]));
}

function fromCode(code: string, folder: string): Hooks {
  const exports: { handler?: () => Hooks } = {};
  const run = compileFunction(code, ["exports", "require"]) as (exports: object, require: NodeJS.Require) => void;
  run(exports, projectRequire(folder));
  return exports.handler?.() ?? {};
}
