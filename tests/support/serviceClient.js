// A program that calls a URL 20 times a second, each time on a new connection and with no retry. When its input ends
// it prints how many requests it sent, why any failed, and how many pods answered.
const { fetchGreeting } = require("./workload");

const { hostname, port } = new URL(process.argv[2]);
const [requests, failures, answers] = [[], [], new Set()];

const timer = setInterval(() => {
  const request = fetchGreeting(hostname, Number(port || 80)).then(
    (answer) => answers.add(answer),
    (error) => failures.push(`${new Date().toISOString()} ${error.message}`),
  );
  requests.push(request);
}, 50);

process.stdin.resume().on("end", async () => {
  clearInterval(timer);
  await Promise.all(requests);
  console.log(JSON.stringify({ sent: requests.length, failures, pods: answers.size }));
});
