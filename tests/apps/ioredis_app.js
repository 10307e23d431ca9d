// ioredis: automatic pipelining, transactions, scripts, a scan stream, blocking and pub/sub.

import assert from "node:assert/strict";
import { once } from "node:events";
import { Redis } from "ioredis";

const ELEMENTS = 12_000;

const redis = new Redis(Number(process.argv[2]), "127.0.0.1", { enableAutoPipelining: true });
const other = redis.duplicate();

const numbers = Array.from({ length: ELEMENTS }, (_, index) => index + 1);
assert.deepEqual(await Promise.all(numbers.map(() => redis.incr("count"))), numbers);

const fields = Object.fromEntries(numbers.map((number) => [`f${number}`, String(number)]));
await redis.hset("hash", fields);
assert.deepEqual({ ...(await redis.hgetall("hash")) }, fields);

const blob = Buffer.alloc(300_000, "\r\n\xff*1", "latin1");
await redis.set("blob", blob);
assert.deepEqual(await redis.getBuffer("blob"), blob);

const scanned = await redis.scanStream({ match: "other:1*", count: 1000 }).toArray();
assert.deepEqual((await redis.keys("other:1*")).sort(), scanned.flat().sort());

await other.watch("count");
await redis.incr("count");
const overtaken = await other.multi().incr("count").exec();
const mixed = await redis.multi().incr("count").incr("hash").hlen("hash").exec();
const scripted = await redis.eval("return {KEYS[1], redis.call('GET', KEYS[1])}", 1, "count");

const [popped] = await Promise.all([other.blpop("queue", 30), redis.rpush("queue", "job")]);
await other.subscribe("news");
const [heard] = await Promise.all([once(other, "message"), redis.publish("news", "hello")]);

await Promise.all([redis.quit(), other.quit()]);
const outcomes = mixed?.map(([error, value]) => error?.message ?? value);
console.log(JSON.stringify({ overtaken, outcomes, scripted, popped, heard }));
