const { InputError } = require("../../dist/inputs/parse");
const { PartialFailure } = require("../../dist/resources/handler");

/** Calls a handler for one resource as the engine would, without the seconds that each run of the engine takes. */
function drive(handler, baseInputs, componentUrn = "urn:pulumi:test::muster::muster:index:Any::any") {
  const resource = {
    stored: undefined,
    /** The digest of where the stack's state lives. */
    backend: "home",
    /** What the last call left in the output, and the statuses that it showed. */
    output: [],
    statuses: [],
    warnings: [],

    /** Resolves with "create", "same", "update" or "replace". */
    async preview(own, signal) {
      const inputs = { ...baseInputs, ...own };
      const call = operation(signal);
      const failures = await handler.check(inputs, call, resource.stored?.inputs);
      if (failures.length > 0) throw new InputError(failures);
      if (!resource.stored) return "create";
      const { changes, replaces = [] } = await handler.diff(resource.stored, inputs, call);
      return replaces.length > 0 ? "replace" : changes || resource.stored.partial ? "update" : "same";
    },
    async up(own, signal) {
      const step = await resource.preview(own, signal);
      const inputs = { ...baseInputs, ...own };
      const call = operation(signal);
      const old = resource.stored;
      try {
        if (step === "update")
          resource.stored = { id: old.id, inputs, outputs: await handler.update(old, inputs, call) };
        else if (step !== "same") resource.stored = { inputs, ...(await handler.create(inputs, call)) };
      } catch (error) {
        if (error instanceof PartialFailure)
          resource.stored = { id: error.id, inputs, outputs: error.outputs, partial: true };
        throw error;
      }
      if (step === "replace") await handler.delete(old, call);
      return step;
    },
    refresh: () => handler.read(resource.stored, operation()),
    destroy: () => remove(false),
    /** The delete at the end of an `up` whose program no longer has this resource. */
    drop: () => remove(true),
  };

  async function remove(programRan) {
    const run = { programRan: async () => programRan, isDestroy: async () => !programRan };
    await handler.delete(resource.stored, { ...operation(), ...run });
    resource.stored = undefined;
  }

  function operation(signal = new AbortController().signal) {
    const [output, statuses] = [(resource.output = []), (resource.statuses = [])];
    const keep = (message) => output.push(message);
    const warnings = (resource.warnings = []);
    const warn = (message) => (warnings.push(message), keep(message));
    const log = { progress: (message) => statuses.push(message), info: keep, warn };
    const run = { deployment: {}, programRan: async () => true, isDestroy: async () => false };
    return { signal, log, componentUrn, stackSetting: () => undefined, backend: () => resource.backend, ...run };
  }
  return resource;
}

module.exports = { drive };
