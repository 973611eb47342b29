from personascope.resources.storage.call_cache import CallCache


def test_processes_share_the_cache_and_compute_each_request_once(tmp_path):
    computed_requests = []

    def compute_doubles(numbers):
        computed_requests.extend(numbers)
        return [2 * number for number in numbers]

    def fetch_responses(cache, numbers):
        return cache.collect_responses(cache.compute_missing_responses(numbers, str, compute_doubles))

    first_cache, second_cache = CallCache(tmp_path), CallCache(tmp_path)
    assert fetch_responses(first_cache, [1, 2, 1]) == ([2, 4, 2], 2)
    assert fetch_responses(second_cache, [3, 2]) == ([6, 4], 1)
    assert fetch_responses(first_cache, [3]) == ([6], 0)
    assert computed_requests == [1, 2, 3]
