"""The redis-py half of writers.rs: each line of input is a field to raise in every hash."""

import argparse
import sys
import time

import redis

HOST = "127.0.0.1"
PATIENCE_SECONDS = 50


def raise_field(client: redis.Redis | redis.RedisCluster, key: str, field: str) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while True:
        try:
            client.hincrbyfloat(key, field, 1)
        except (redis.RedisError, redis.exceptions.RedisClusterException) as error:
            if time.monotonic() > deadline:
                raise
            print(repr(error))
            time.sleep(0.1)
        else:
            return


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("port", type=int)
    parser.add_argument("keys", nargs="+")
    parser.add_argument("--sentinel", metavar="NAME", help="use Sentinel, not Cluster")
    arguments = parser.parse_args()
    client: redis.Redis | redis.RedisCluster
    if arguments.sentinel:
        client = redis.Sentinel([(HOST, arguments.port)]).master_for(arguments.sentinel)
    else:
        client = redis.RedisCluster(HOST, arguments.port)
    for line in sys.stdin:
        field = line.strip()
        for key in arguments.keys:
            raise_field(client, key, field)
        print(f"raised {field}.")


if __name__ == "__main__":
    main()
