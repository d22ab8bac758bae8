/** Loads an optional dependency, as in `loadSdk("aws", "@aws-sdk/client-ec2", () => import("@aws-sdk/client-ec2"))`. */
export async function loadSdk<Sdk>(provider: string, name: string, load: () => Promise<Sdk>): Promise<Sdk> {
  try {
    return await load();
  } catch (cause) {
    const missing = cause instanceof Error && "code" in cause && String(cause.code).endsWith("MODULE_NOT_FOUND");
    if (!missing) throw cause;
    throw new Error(`machine.${provider} needs the package ${name}, which is not installed. Run: npm install ${name}`, {
      cause,
    });
  }
}

/** Makes something on first use and keeps it. After a failure, the next use tries again. */
export function lazily<T>(make: () => Promise<T>): () => Promise<T> {
  let made: Promise<T> | undefined;
  return () =>
    (made ??= make().catch((error: unknown) => {
      made = undefined;
      throw error;
    }));
}
