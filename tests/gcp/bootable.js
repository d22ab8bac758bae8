// The fake, for the test that boots the user data it receives on a real host.
const { PROJECT, TOKEN, startFakeCompute } = require("./fakeCompute.js");

async function start({ onBoot, onDelete }) {
  const fake = await startFakeCompute({ onBoot, onDelete });
  const place = { endpoint: fake.url, project: PROJECT, zones: ["europe-west4-a"] };
  return {
    machine: (generation) => ({ gcp: { ...place, machineTypes: ["e2-standard-2"], image: `node-${generation}` } }),
    env: { GOOGLE_OAUTH_ACCESS_TOKEN: TOKEN, METADATA_SERVER_DETECTION: "none" },
    names: fake.names,
    stop: () => fake.stop(),
  };
}

module.exports = { start };
