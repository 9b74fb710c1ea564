#!/bin/sh
# Runs a command on the first core that it may use.
exec taskset -c "$(awk '/^Cpus_allowed_list/ { print $2 + 0 }' /proc/self/status)" "$@"
