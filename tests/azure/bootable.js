// The fake of Azure's virtual machines, for the test that boots their user data on real hosts.
const { FakeCompute } = require("./fakeCompute");

async function start({ onBoot, onDelete }) {
  const fake = await new FakeCompute({ onBoot, onDelete }).start();
  return {
    machine: (generation) => ({ azure: fake.machine({ image: `Debian:debian-13:13-gen2:0.2026090${generation}.1` }) }),
    env: fake.env,
    names: () => fake.names(),
    stop: () => fake.stop(),
  };
}

module.exports = { start };
