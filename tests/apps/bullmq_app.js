// BullMQ: bulk, delayed and retried jobs, a flow, events, and workers found by CLIENT LIST.

import assert from "node:assert/strict";
import { FlowProducer, Queue, QueueEvents, Worker } from "bullmq";
import { Redis } from "ioredis";

const JOBS = 200;

const connection = new Redis(Number(process.argv[2]), "127.0.0.1", { maxRetriesPerRequest: null });
const queue = new Queue("work", { connection });
const events = new QueueEvents("work", { connection, lastEventId: "0" });
const flows = new FlowProducer({ connection });

/** @param {import("bullmq").Job} job */
async function work(job) {
  if (job.name === "total") {
    return Object.values(await job.getChildrenValues()).reduce((sum, value) => sum + value, 0);
  }
  if (job.name === "stumble" && job.attemptsMade < 2) {
    throw new Error("meant to fail");
  }
  return job.data * job.data;
}

const worker = new Worker("work", work, { connection, concurrency: 8 });
await Promise.all([worker.waitUntilReady(), events.waitUntilReady()]);

const numbers = Array.from({ length: JOBS }, (_, index) => index + 1);
const children = [1, 2, 3].map((data) => ({ name: "square", queueName: "work", data }));
const jobs = [
  ...(await queue.addBulk(numbers.map((data) => ({ name: "square", data })))),
  await queue.add("square", 5, { delay: 50 }),
  await queue.add("stumble", 6, { attempts: 3 }),
  (await flows.add({ name: "total", queueName: "work", children })).job,
];
const values = [];
for (const job of jobs) {
  values.push(await job.waitUntilFinished(events));
}
assert.deepEqual(values, [...numbers.map((number) => number * number), 25, 36, 14]);

const results = {
  counts: await queue.getJobCounts(),
  listed: (await queue.getCompleted()).length,
  workers: (await queue.getWorkers()).length,
};
assert.equal(results.listed, jobs.length + children.length);

await worker.close();
await queue.obliterate();
await Promise.all([events.close(), flows.close(), queue.close()]);
await connection.quit();
console.log(JSON.stringify(results));
