"""redis-py, in RESP2 and RESP3: pipelines, WATCH, locks, a limiter, pub/sub, streams, tracking."""

import sys
from concurrent.futures import ThreadPoolExecutor

import redis

PORT = int(sys.argv[1])
ELEMENTS = 12_000
THREADS = 4
STEPS = 25


def collections(client: redis.Redis) -> object:
    fields = {b"f%d" % number: b"%d" % number for number in range(ELEMENTS)}
    pipeline = client.pipeline(transaction=False)
    for field, value in fields.items():
        pipeline.hset("hash", field, value)
    pipeline.sadd("set", *fields)
    pipeline.hgetall("hash")
    pipeline.smembers("set")
    pipeline.get("missing")
    assert pipeline.execute()[-3:] == [fields, set(fields), None]
    transaction = client.pipeline()
    transaction.hgetall("hash")
    transaction.delete("hash", "set")
    assert transaction.execute() == [fields, 2]
    return len(client.keys("other:1*"))


def contended_counters(client: redis.Redis) -> object:
    def add_if_unchanged(pipeline: redis.client.Pipeline) -> None:
        seen = int(client.get("watched") or 0)
        pipeline.multi()
        pipeline.set("watched", seen + 1)

    def count(_thread: int) -> None:
        for _ in range(STEPS):
            client.transaction(add_if_unchanged, "watched")
            with client.lock("lock", timeout=60, sleep=0.001):
                client.set("locked", int(client.get("locked") or 0) + 1)

    with ThreadPoolExecutor(THREADS) as pool:
        list(pool.map(count, range(THREADS)))
    counts = client.mget("watched", "locked")
    assert counts == [b"%d" % (THREADS * STEPS)] * 2
    client.delete("watched", "locked")
    return counts


def rate_limiter(client: redis.Redis) -> object:
    """A fixed window that counts requests, and a lock that only its owner can extend."""

    def is_admitted(_request: int) -> bool:
        window = client.pipeline()
        window.set("window", 0, ex=600, nx=True)
        window.incr("window")
        count: int = window.execute()[1]
        assert int(client.get("window") or 0) >= count
        return count <= STEPS

    with ThreadPoolExecutor(THREADS) as pool:
        admitted = sum(pool.map(is_admitted, range(THREADS * STEPS)))
    assert admitted == STEPS
    with client.lock("window:lock", timeout=600) as lock:
        assert lock.extend(600) and lock.owned()
        assert not client.lock("window:lock").acquire(blocking=False)
        assert 540 < client.ttl("window") <= 600 < 1140 < client.ttl("window:lock") <= 1200
    assert not lock.locked()
    client.delete("window")
    return admitted


def messages(client: redis.Redis) -> object:
    with client.pubsub() as subscription, ThreadPoolExecutor(1) as pool:
        subscription.psubscribe("news:*")
        subscription.get_message(timeout=30)
        client.publish("news:1", b"\xff\r\n")
        heard = subscription.get_message(timeout=30)
        waiting = pool.submit(client.xread, {"stream": "0"}, block=30_000)
        client.xadd("stream", {"a": "1"}, id="1-1")
        assert heard and waiting.result()
    client.delete("stream")
    return heard, waiting.result()


def invalidation(client: redis.Redis) -> object:
    """The client-side cache of redis-py asks for Redis 7.4, so this tracks by hand."""
    connection = redis.Connection(host="127.0.0.1", port=PORT, protocol=3, socket_timeout=30)
    for command in ("CLIENT TRACKING ON", "GET cached"):
        connection.send_command(*command.split())
        connection.read_response()
    heard: list[object] = []
    connection._parser.set_invalidation_push_handler(heard.append)
    client.set("cached", 1)
    connection.read_response(push_request=True)
    assert heard
    return heard


def work(protocol: int) -> list[object]:
    client = redis.Redis("127.0.0.1", PORT, protocol=protocol, client_name="app", socket_timeout=60)
    parts = (collections, contended_counters, rate_limiter, messages, invalidation)
    return [part(client) for part in parts]


if __name__ == "__main__":
    print([work(2), work(3)])
