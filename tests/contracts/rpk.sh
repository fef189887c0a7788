#!/bin/bash
# Stands in for `rpk redpanda start --config FILE`. It says how Redpanda would have started, and ends
# as one that has crashed.
set -euo pipefail
config=$(<"$4")

# setting NAME DEFAULT: a number, from the file or from a flag in it.
setting() {
  if [[ $config =~ $1(\":\ |=)([0-9]+) ]]; then echo "${BASH_REMATCH[2]}"; else echo "$2"; fi
}

# Redpanda counts the crashes since its file last changed.
[[ -e $4.seen && $(<"$4.seen") == "$config" ]] || : >"$4.crashes"
echo "$config" >"$4.seen"
mapfile crashes <"$4.crashes"
if ((${#crashes[@]} > $(setting crash_loop_limit 5))); then
  echo "Crash loop detected" >&2
  exit 1
fi
echo >>"$4.crashes"

# As 23.2, which takes all that follows the first colon for the password.
echo "user ${RP_BOOTSTRAP_USER%%:*}"
echo "password ${RP_BOOTSTRAP_USER#*:}"
echo "slots $(($(setting smp 1) * ($(setting control-blocks 10000) + 1026)))"
[[ $config == *'"overprovisioned": true'* ]] && pins=0 || pins=1
echo "pins $(setting thread-affinity "$pins")"
echo "rpk $*"
