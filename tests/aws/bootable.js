// The fake, for the test that boots the user data it receives on a real host.
const { IMAGES, KEYS, startFakeEc2 } = require("./fakeEc2");

async function start({ onBoot, onDelete }) {
  const ec2 = await startFakeEc2({ onBoot, onDelete });
  return {
    machine: (generation) => ({ aws: { ...ec2.settings, imageId: generation === 1 ? IMAGES.first : IMAGES.second } }),
    env: { AWS_ACCESS_KEY_ID: KEYS.accessKeyId, AWS_SECRET_ACCESS_KEY: KEYS.secretAccessKey },
    names: () => [...ec2.proxy.instances.values()].filter(({ terminated }) => !terminated).map(({ name }) => name),
    stop: () => ec2.stop(),
  };
}

module.exports = { start };
