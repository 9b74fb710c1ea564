#!/bin/sh
# Makes 7 calls, and fails at the first attempt. Attempts have their parent in common.
set -eu
tested/program 7
mark=$ATTEMPTS/$PPID
[ -e "$mark" ] || ! touch "$mark"
