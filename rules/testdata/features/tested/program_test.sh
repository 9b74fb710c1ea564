#!/bin/sh
# Checks that it is started as Bazel starts a test, and runs the program from its data.
set -eux
[ "$2" = 'two words' ] && [ "$3" = '{}' ] || exit 1
[ "$(cat "$COUNT")" = 3 ]
[ "$PWD" = "$TEST_SRCDIR/$TEST_WORKSPACE" ]
[ "$TEST_TARGET $TEST_SIZE $TEST_TIMEOUT" = '//tested:program_test small 60' ]
touch "$TEST_TMPDIR/file" "$TEST_UNDECLARED_OUTPUTS_DIR/file"
echo '<testsuites/>' >"$XML_OUTPUT_FILE"
"$1" -f "$COUNT"
