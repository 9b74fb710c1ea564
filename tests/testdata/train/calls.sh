#!/bin/sh
# Prints "CALLER CALLEE COUNT" for the calls in the inputs, and "* FUNCTION COUNT" for entries.
# usage: calls.sh BIN INPUT...
set -eu
postlink profile "$@" --format=fdata -o calls.fdata
awk '$6 == "0" && $2 != $5 { n[$2 " " $5] += $8; n["* " $5] += $8 } END { for (k in n) print k, n[k] }' calls.fdata | sort
