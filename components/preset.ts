/** The arguments of a preset whose keys are in a shape, such as those that go to its pool as they are. */
export function within<Args extends object, Key extends keyof Args>(
  args: Args,
  shape: Record<Key, unknown>,
): Pick<Args, Key> {
  return Object.fromEntries(Object.entries(args).filter(([key]) => Object.hasOwn(shape, key))) as Pick<Args, Key>;
}
