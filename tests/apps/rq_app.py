"""RQ with a forking worker: plain, dependent and failing jobs. It loses a job if HGETALL fails."""

import sys

from redis import Redis
from rq import Queue, Retry, Worker

JOBS = 30


class BurstWorker(Worker):
    def unsubscribe(self) -> None:
        """RQ's own can race with redis-py's listener and hang for a minute, with no proxy too."""


def main() -> None:
    queue = Queue(connection=Redis("127.0.0.1", int(sys.argv[1])))
    squares = [queue.enqueue("operator.mul", number, number) for number in range(JOBS)]
    last = queue.enqueue("operator.add", 1, 2, depends_on=squares)
    failing = queue.enqueue("operator.truediv", 1, 0, retry=Retry(max=2))
    BurstWorker([queue], connection=queue.connection).work(burst=True, logging_level="CRITICAL")
    results = {
        "squares": [job.return_value(refresh=True) for job in squares],
        "dependent": last.return_value(refresh=True),
        "failed": queue.failed_job_registry.get_job_ids() == [failing.id],
        "finished": queue.finished_job_registry.count,
        "left": len(queue),
    }
    assert results == {
        "squares": [number * number for number in range(JOBS)],
        "dependent": 3,
        "failed": True,
        "finished": JOBS + 1,
        "left": 0,
    }, results
    print(results)


if __name__ == "__main__":
    main()
