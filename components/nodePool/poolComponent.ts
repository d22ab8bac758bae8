import type { Client } from "@grpc/grpc-js";
import * as pulumi from "@pulumi/pulumi";
import type { z } from "zod";
import { isRecord } from "../../inputs/parse.js";
import { declarePool } from "../../resources/hosts/declaredPools.js";
import { HOOK_NAMES } from "../../resources/pool/hooks.js";
import type { StackState } from "../../resources/pool/state.js";
import { SECRET_INPUTS } from "../../resources/pool/withheld.js";
import type { MachineArgs } from "../args.js";
import { type Child, createChild, kubeconfigAfter } from "../child.js";
import { blaming, checkEarly } from "../earlyCheck.js";
import { forwardOptions, type Route, withInheritedRetention } from "../resourceOptions.js";
import { secretPathsOf, withSecrets } from "./secrets.js";

/** Hook functions cannot be inputs, so they are taken out and travel as the text of their closure. */
function splitHooks(hooks: unknown): { plain: unknown; functions: Record<string, unknown> } {
  if (!isRecord(hooks)) return { plain: hooks, functions: {} };
  const isHook = ([key, value]: [string, unknown]) =>
    typeof value === "function" && HOOK_NAMES.some((name) => name === key);
  const { true: functions = [], false: plain = [] } = Object.groupBy(
    Object.entries(hooks),
    (entry) => `${isHook(entry)}`,
  );
  // Pulumi would pass a function on as an empty object, and a misspelt hook would get a puzzling error.
  const named = plain.map(([key, value]) => [key, typeof value === "function" ? "a function" : value]);
  return { plain: Object.fromEntries(named), functions: Object.fromEntries(functions) };
}

async function serialise(functions: Record<string, unknown>): Promise<string | undefined> {
  if (Object.keys(functions).length === 0) return undefined;
  return (await pulumi.runtime.serializeFunction(() => functions, { allowSecrets: true })).text;
}

/** The hook functions travel as one text, so an option that names one of them covers all. */
const withHookCode: Route = (path) => (path[0] === "hooks" && path[1] !== "module" ? [path, ["hookCode"]] : [path]);

const mayHaveAgent = ({ agent, autoscaling }: pulumi.Inputs) => agent !== undefined || autoscaling !== undefined;

/** What `NodePool` and `Machine` share. */
export abstract class PoolComponent extends pulumi.ComponentResource {
  /** The kubeconfig, set to the chosen context. It resolves once the machines are ready. */
  readonly kubeconfig: pulumi.Output<string>;
  readonly #pool: Child<Pick<StackState, "machines" | "revision">>;
  readonly #name: string;
  #provider: pulumi.ProviderResource | undefined;

  constructor(
    { type, kind, schema }: { type: string; kind: "Pool" | "Machine"; schema: z.ZodObject },
    name: string,
    args: MachineArgs,
    options: pulumi.ComponentResourceOptions | undefined,
  ) {
    super(type, name, {}, withInheritedRetention(options));
    this.#declare();
    const { hooks, ...rest } = args ?? {};
    blaming(this, name, () => checkEarly(schema, rest));
    const given = hooks && (pulumi.output(hooks) as pulumi.Output<unknown>);
    const inputs = {
      ...(withSecrets(schema, rest) as pulumi.Inputs),
      hooks: given?.apply((known) => splitHooks(known).plain),
      // A closure may have captured anything.
      hookCode: given?.apply(async (known) => {
        const code = await serialise(splitHooks(known).functions);
        return code && pulumi.secret(code);
      }),
      ...(mayHaveAgent(rest) && { [SECRET_INPUTS]: secretPathsOf(args) }),
    };
    this.#name = name;
    this.#pool = createChild(kind, name, inputs, ["machines", "revision"], {
      ...forwardOptions(this, schema, options)(withHookCode),
      parent: this,
      additionalSecretOutputs: ["vault"],
    });
    this.kubeconfig = kubeconfigAfter([this.#pool], args);
  }

  #declare(): void {
    const engine = pulumi.runtime.getEngine() as Pick<Client, "getChannel"> | undefined;
    if (engine && !pulumi.runtime.isDryRun())
      this.urn.apply((urn) => declarePool(engine.getChannel().getTarget(), urn));
  }

  protected get state(): Child<Pick<StackState, "machines" | "revision">> {
    return this.#pool;
  }

  /** A `@pulumi/kubernetes` provider on `kubeconfig`, made on first use. */
  get provider(): pulumi.ProviderResource {
    this.#provider ??= new (kubernetesSdk().Provider)(this.#name, { kubeconfig: this.kubeconfig }, { parent: this });
    return this.#provider;
  }
}

function kubernetesSdk(): typeof import("@pulumi/kubernetes") {
  try {
    // eslint-disable-next-line @typescript-eslint/no-require-imports -- an optional peer, and a getter cannot await
    return require("@pulumi/kubernetes") as typeof import("@pulumi/kubernetes");
  } catch (cause) {
    throw new Error("The provider output needs @pulumi/kubernetes; add it to your project.", { cause });
  }
}
