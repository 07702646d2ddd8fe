"""Limits for the registration cache of UCX, the network library under MPI, which has none."""

CACHE_LIMITS = {
    # Between machines it records every buffer that a put has left from, and ours are temporaries
    # at ever new addresses.
    "UCX_RCACHE_MAX_REGIONS": "128",
    # It queues a note of every `munmap`, as when a core ends or a large array is freed. Only a
    # transfer over the network empties that queue, so on one machine nothing would.
    "UCX_RCACHE_MAX_UNRELEASED": "16M",
}
