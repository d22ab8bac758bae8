import type { Command } from "commander";
import type { KubeApi } from "../kube/api.js";
import type { ClusterChoice } from "../kube/kubeconfig.js";
import { EXIT } from "./exitCodes.js";

// A person is waiting, and would rather hear that the cluster is down.
const RETRY_MS = 2000;
const POOL = "the pool's name in the program, its owner or its URN";
const NODE = "the name of the Node, or of its machine";

const asJson = (value: unknown) => JSON.stringify(value, undefined, 2);

export function addPoolCommands(program: Command): void {
  /** Connects to the cluster, and prints what the work resolves to. */
  async function run(work: (api: KubeApi) => Promise<string>): Promise<void> {
    const [{ connect }, { loadKubeconfig }] = await Promise.all([
      import("../kube/api.js"),
      import("../kube/kubeconfig.js"),
    ]);
    const ended = new AbortController();
    const api = connect(loadKubeconfig(program.opts<ClusterChoice>()), {
      signal: ended.signal,
      retryTimeoutMs: RETRY_MS,
    });
    try {
      console.log(await work(api));
    } finally {
      ended.abort(new Error("the command has ended"));
      api.close();
    }
  }

  program
    .command("status")
    .description("show pools, their machines and unfinished rollouts")
    .argument("[pool]", POOL)
    .option("--json", "print JSON")
    .action((pool: string | undefined, { json }: { json?: boolean }) =>
      run(async (api) => {
        const report = await (await import("./status.js")).readStatus(api, pool);
        for (const error of report.errors) console.error(`error: ${error}`);
        if (report.errors.length > 0) process.exitCode = EXIT.failed;
        return json ? asJson(report) : (await import("./statusTable.js")).formatStatus(report);
      }),
    );

  for (const [name, description] of [
    ["pause", "let the steps under way finish, and start no more"],
    ["resume", "end a pause"],
  ] as const) {
    const action = (pool: string) => run(async (api) => (await import("./pause.js"))[name](api, pool));
    program.command(name).description(description).argument("<pool>", POOL).action(action);
  }

  program
    .command("abort")
    .description("stop a run now, and remove its cordons")
    .argument("<pool>", POOL)
    .action((pool: string) => run(async (api) => (await import("./abort.js")).abort(api, pool, console.error)));

  for (const [name, description] of [
    ["replace", "have the next run replace one machine"],
    ["maintain", "keep repair and rollouts off one machine"],
    ["release", "end a machine's maintenance"],
  ] as const) {
    const action = (node: string) => run(async (api) => (await import("./annotate.js"))[name](api, node));
    program.command(name).description(description).argument("<node>", NODE).action(action);
  }

  program
    .command("plan-delete")
    .description("show what deleting a pool, a ChartSequence or a ManagedMesh would do")
    .argument(
      "<name>",
      `${POOL}; a ChartSequence's URN, or one of its releases as [NAMESPACE/]NAME; or a mesh's revision`,
    )
    .option("--json", "print JSON")
    .action((name: string, { json }: { json?: boolean }) =>
      run(async (api) => {
        const { data, text } = await (await import("./deletionPlans.js")).planOf(api, name);
        return json ? asJson(data) : text;
      }),
    );
}
