import { closeSync, mkdtempSync, openSync, rmSync, unlinkSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";

const FIRST_EXTRA_DESCRIPTOR = 3;

/**
 * Hands secrets to one child process as files. On Linux they have no name from before they are written, so not even a
 * kill leaves one behind. Elsewhere a descriptor cannot be read twice, so they lie in a private folder until `close`.
 */
export class PrivateFiles {
  /** For the child's `stdio`, after the usual three. */
  readonly descriptors: number[] = [];
  private readonly labels = new Map<string, string>();
  private folder?: string;

  constructor(private readonly nameless = process.platform === "linux") {}

  /** The path at which the child finds `content`. */
  add(label: string, content: string): string {
    this.folder ??= mkdtempSync(join(tmpdir(), "muster-helm-"));
    let path = join(this.folder, `${this.labels.size}`);
    if (this.nameless) {
      const descriptor = openSync(path, "wx+", 0o600);
      unlinkSync(path);
      path = `/dev/fd/${FIRST_EXTRA_DESCRIPTOR + this.descriptors.length}`;
      this.descriptors.push(descriptor);
      writeFileSync(descriptor, content);
      this.removeFolder();
    } else writeFileSync(path, content, { mode: 0o600 });
    this.labels.set(path, label);
    return path;
  }

  /** The child's message with each path turned into what the user knows the file as. */
  relabel(message: string): string {
    return [...this.labels].reduceRight((text, [path, label]) => text.replaceAll(path, () => label), message);
  }

  close(): void {
    for (const descriptor of this.descriptors.splice(0)) closeSync(descriptor);
    this.removeFolder();
  }

  private removeFolder(): void {
    if (this.folder) rmSync(this.folder, { recursive: true, force: true });
    this.folder = undefined;
  }
}
