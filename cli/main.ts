#!/usr/bin/env node
// The `muster` command. It loads nothing of Pulumi's, and a subcommand imports what is slow to load only when it runs.
import { Command, CommanderError } from "commander";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { messageOf } from "../support/log.js";
import { addAgentCommand } from "./agentCommand.js";
import { EXIT, NotFound } from "./exitCodes.js";
import { addPoolCommands } from "./poolCommands.js";

const { version } = JSON.parse(readFileSync(join(__dirname, "../../package.json"), "utf8")) as { version: string };

const program = new Command("muster")
  .description("Shows and controls the node pools that Muster manages in a cluster.")
  .version(version)
  .option("--kubeconfig <path>", "the kubeconfig to use (default: as kubectl)")
  .option("--context <name>", "the kubeconfig context to use")
  .configureHelp({ showGlobalOptions: true })
  .addHelpText("after", "\nExit codes: 0 done, 1 failed, 2 wrong usage, 3 no such component or Node.")
  .exitOverride();

addPoolCommands(program);
addAgentCommand(program);

program.parseAsync().catch((error: unknown) => {
  // Commander has printed its own message.
  if (error instanceof CommanderError) return void (process.exitCode = error.exitCode && EXIT.usage);
  console.error(`error: ${messageOf(error)}`);
  process.exitCode = error instanceof NotFound ? EXIT.notFound : EXIT.failed;
});
