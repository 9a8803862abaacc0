#!/bin/sh
# keep_report.sh FILE COMMAND...: keeps what a compiler reports, and shows it only if the compiler fails.
report=$1
shift
"$@" 2> "$report" || { cat "$report" >&2; exit 1; }
