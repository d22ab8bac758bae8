// Calls a pool's resource as the engine would, in this process, for tests that are about the lifecycle alone.
const { serve } = require("../../dist/resources/hosts/serve");

let serial = 0;

function drivePool(name = "workers") {
  const componentUrn = `urn:pulumi:test::project-${++serial}::muster:index:NodePool::${name}`;
  const plain = (value) => JSON.parse(JSON.stringify(value));
  const pool = {
    /** Everything that was logged, progress included. */
    output: "",
    id: undefined,
    state: undefined,
    backend: "file",
    resource(signal = new AbortController().signal, programRan = true) {
      const say = (message) => (pool.output += `${message}\n`);
      return serve("Pool", {
        signal,
        track: (work) => work(),
        programRan: async () => programRan,
        backend: () => pool.backend,
        logFor: () => ({ progress: say, info: say, warn: say }),
      });
    },
    /** Resolves to whether `up` would change anything. */
    async preview(args) {
      const inputs = plain({ ...args, componentUrn });
      const { failures } = await pool.resource().check({}, inputs);
      if (failures.length > 0) throw new Error(failures.map(({ reason }) => reason).join("\n"));
      return !pool.id || (await pool.resource().diff(pool.id, pool.state, inputs)).changes;
    },
    async up(args, signal) {
      if (!(await pool.preview(args))) return pool.state.machines;
      const inputs = plain({ ...args, componentUrn });
      const resource = pool.resource(signal);
      try {
        const { id = pool.id, outs } = await (pool.id
          ? resource.update(pool.id, pool.state, inputs)
          : resource.create(inputs));
        Object.assign(pool, { id, state: outs });
        return outs.machines;
      } catch (error) {
        if (error.id) Object.assign(pool, { id: error.id, state: error.properties });
        throw error;
      }
    },
    async refresh() {
      pool.state = (await pool.resource().read(pool.id, pool.state)).props;
      return pool.state.machines;
    },
    destroy: () => pool.resource(undefined, false).delete(pool.id, pool.state),
  };
  return pool;
}

module.exports = { drivePool };
