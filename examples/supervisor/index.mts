// A service that keeps a stack's pools healthy between runs of `pulumi up`.
// Usage: node index.mts <project folder> <stack> [interval]
import { LocalWorkspace } from "@pulumi/pulumi/automation/index.js";
import { supervise } from "pulumi-muster";

const [workDir, stackName, interval] = process.argv.slice(2);
if (!workDir || !stackName) {
  console.error("Usage: node index.mts <project folder> <stack> [interval]");
  process.exit(2);
}

const stopping = new AbortController();
for (const signal of ["SIGINT", "SIGTERM"]) process.on(signal, () => stopping.abort());

const stack = await LocalWorkspace.selectStack({ workDir, stackName });
await supervise(stack, {
  signal: stopping.signal,
  interval,
  onEvent: (event) => console.log(JSON.stringify({ time: new Date(), ...event })),
});
