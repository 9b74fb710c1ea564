#!/bin/sh
# Starts the binary in each of the ways that a trainer may: three runs of work(1000).
set -eu
"$1"
"$POSTLINK_BINARY"
env -i "$RUNFILES_DIR/_main/app/app" file=app/data.txt
