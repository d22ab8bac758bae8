import { PRELUDE, quote, unixText } from "./shell.js";

export interface Step {
  name: string;
  /** Shell commands that can be run again. */
  commands: string;
}

/** A script that says which step it is at, and which one failed. `$progress` is a folder for what it has done. */
export function stepScript(machine: string, steps: Step[]): string {
  const head = String.raw`#!/bin/sh
${PRELUDE}
progress=/var/lib/muster/join/${quote(machine)}
mkdir -p "$progress"
trap '[ $? = 0 ] || echo "muster: step $step failed" >&2' EXIT
begin() { step=$1; echo "muster: step $step"; }
once() {
  [ ! -e "$progress/$step" ] || return 0
  printf '%s\n' "$1" | put "$progress/script" 700
  shell=$(sed -n '1s/^#!//p' "$progress/script")
  [ -n "$shell" ] || shell="$(command -v bash || echo sh) -e"
  status=0
  $shell "$progress/script" </dev/null || status=$?
  rm -f "$progress/script"
  [ $status = 0 ] || exit $status
  touch "$progress/$step"
}`;
  return [head, ...steps.map(({ name, commands }) => `begin ${name}\n${commands}`)].join("\n\n") + "\n";
}

/** A user's script runs in a shell of its own, and not again once it has succeeded. */
export function userStep(name: string, script: string): Step {
  return { name, commands: `once ${quote(unixText(script))}` };
}

export function userSteps(name: "before" | "after", commands: string[] = []): Step[] {
  return commands.map((command, index) => userStep(`${name}-${index + 1}`, command));
}
