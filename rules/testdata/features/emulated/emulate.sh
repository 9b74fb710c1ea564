#!/bin/sh
exec qemu-aarch64 -L /usr/aarch64-linux-gnu "$POSTLINK_BINARY" "$@"
