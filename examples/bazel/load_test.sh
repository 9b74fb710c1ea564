#!/bin/sh
# A trainer gets the instrumented binary as its argument, and may start it any number of times.
set -eu
for limit in 100 10000 200000; do
  "$1" "$limit"
done
