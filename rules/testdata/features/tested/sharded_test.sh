#!/bin/sh
# Makes 10, 20 and 30 calls.
set -eu
[ "$TEST_TOTAL_SHARDS" = 3 ]
touch "$TEST_SHARD_STATUS_FILE"
tested/program $((10 * (TEST_SHARD_INDEX + 1)))
