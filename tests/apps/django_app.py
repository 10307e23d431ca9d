"""Django's cache and sessions on django-redis, whose `keys()` is KEYS and `clear()` is FLUSHDB."""

import sys

import django
from django.conf import settings
from django.contrib.sessions.backends.cache import SessionStore
from django.core.cache import cache

PAGES = 2_000


def main() -> None:
    location = f"redis://127.0.0.1:{sys.argv[1]}/0"
    backend = {"BACKEND": "django_redis.cache.RedisCache", "LOCATION": location}
    settings.configure(SECRET_KEY="test", CACHES={"default": backend})
    django.setup()

    pages = {f"page:{number}": {"body": "x" * number} for number in range(PAGES)}
    cache.set_many(pages)
    assert cache.get_many(pages) == pages
    assert sorted(cache.keys("page:*")) == sorted(pages)

    session = SessionStore()
    session["cart"] = [1, 2]
    session.create()
    cache.set("visits", 41)
    with cache.lock("report", timeout=60):
        locked_twice = cache.lock("report").acquire(blocking=False)
    results = {
        "session": SessionStore(session.session_key)["cart"],
        "visits": cache.incr("visits"),
        "locked twice": locked_twice,
        "deleted": cache.delete_pattern("page:1??", itersize=1000),
    }
    cache.clear()
    results["after clear"] = cache.keys("*")
    assert results == {
        "session": [1, 2],
        "visits": 42,
        "locked twice": False,
        "deleted": 100,
        "after clear": [],
    }, results
    print(results)


if __name__ == "__main__":
    main()
