"""Celery with Redis as broker and result store: groups, a chord, retries, failures, control."""

import sys

from celery import Celery, Task, chain, chord, group
from celery.contrib.testing.worker import start_worker

URL = f"redis://127.0.0.1:{sys.argv[1]}"
JOBS = 100
PATIENCE_SECONDS = 50

app = Celery("jobs", broker=f"{URL}/0", backend=f"{URL}/1")
app.conf.result_backend_thread_safe = True


def square(number: int) -> int:
    return number * number


def total(numbers: list[int]) -> int:
    return sum(numbers)


def stumble(task: Task) -> int:
    if task.request.retries < 2:
        raise task.retry(countdown=0)
    return int(task.request.retries)


def fail() -> None:
    raise ValueError("meant to fail")


square_task, total_task, fail_task = (app.task(work) for work in (square, total, fail))
stumble_task = app.task(stumble, bind=True)


def main() -> None:
    app.connection().ensure_connection(
        errback=lambda *_: print("waiting for the broker"), interval_start=0.2, interval_step=0
    )
    squares = [square_task.s(number) for number in range(JOBS)]
    with start_worker(app, pool="solo", perform_ping_check=False, loglevel="CRITICAL"):
        results = {
            "group": group(squares)().get(PATIENCE_SECONDS),
            "chord": chord(task.clone() for task in squares[:10])(total_task.s()).get(
                PATIENCE_SECONDS
            ),
            "chain": chain(square_task.s(2), square_task.s())().get(PATIENCE_SECONDS),
            "retries": stumble_task.delay().get(PATIENCE_SECONDS),
            "failure": str(fail_task.delay().get(PATIENCE_SECONDS, propagate=False)),
            "workers": len(app.control.ping(timeout=PATIENCE_SECONDS, limit=1)),
        }
    assert results == {
        "group": [number * number for number in range(JOBS)],
        "chord": 285,
        "chain": 16,
        "retries": 2,
        "failure": "meant to fail",
        "workers": 1,
    }, results
    print(results)


if __name__ == "__main__":
    main()
