# shellcheck shell=bash
# Part of `run`: runs each program under its time limit, and keeps the log and the table.

failures=0
matched=
# Set by a caller of `step`: why its row cannot run, and what a tool prints if it refuses this host.
obstacle=
refusals=

say() { printf '%s\n' "$*" | tee -a "$out/summary.txt"; }

fail() {
  printf 'gpu-kit: %s\n' "$*" | tee "$out/summary.txt" >&2
  exit 1
}

is_chosen() { [[ $1 =~ $filter ]]; }

# row NAME RESULT SECONDS NOTE. A result in capitals fails the run.
row() {
  local time="$3 s"
  [[ -z $rehearsal ]] || time=
  say "$(printf '%-44s %-9s %6s  %s' "$1" "$2" "$time" "$4")"
  [[ $2 == "${2,,}" ]] || failures=$((failures + 1))
}

# skip NAME REASON
skip() {
  is_chosen "$1" || return 0
  matched=yes
  row "$1" skipped 0 "$2"
}

# needs_gpu NAME. In a rehearsal it skips that row, and fails.
needs_gpu() {
  [[ -n $rehearsal ]] || return 0
  skip "$1" "the simulator cannot stand in for a GPU here"
  return 1
}

# needs_tool NAME PROGRAM. Sets `tool` to the program's path, or skips that row and fails.
needs_tool() {
  tool=$(PATH=$PATH:${CUDA_HOME:-/usr/local/cuda}/bin command -v "$2") && return
  skip "$1" "$2 is not installed"
  return 1
}

# step NAME SECONDS COMMAND... Sets `result`. A command that cannot run here prints `skipped: REASON`
# as its last line, and exits with 0 or 77.
step() {
  local name=$1 limit=${KIT_STEP_SECONDS:-$2} start=$SECONDS left=$((deadline - SECONDS))
  result=
  is_chosen "$name" || return 0
  matched=yes
  if [[ -n $obstacle ]]; then
    skip "$name" "$obstacle"
    return
  elif ((left <= 0)); then
    row "$name" "NOT RUN" 0 "out of time; run it alone with a filter"
    return
  fi
  ((limit < left)) || limit=$left

  printf '\n==> %s\n' "$name" >>"$log"
  local first_line first_byte status note
  first_line=$(wc -l <"$log") first_byte=$(wc -c <"$log")
  # Written straight to the log, so that a run which is killed leaves all that it printed.
  timeout -k 3 "$limit" "${@:3}" >>"$log" 2>&1 </dev/null
  status=$?
  tail -c "+$((first_byte + 1))" "$log" >"$work/output"
  shorten_log "$first_byte"

  result=FAILED
  case $status in
  0) result=ok ;;
  77) result=skipped ;;
  124 | 137) ((SECONDS - start < limit)) || result="TIMED OUT" ;;
  esac
  note=$(tail -n 1 "$work/output" | tr -d '\0')
  if [[ $result == skipped || ($result == ok && $note == "skipped: "*) ]]; then
    result=skipped note=${note#skipped: }
  elif [[ -n $refusals && $result == FAILED ]] && note=$(grep -am 1 -E "$refusals" "$work/output"); then
    result=skipped
  else
    note=$(headline)
    [[ $result == ok ]] || note+="${note:+; }see log.txt from line $first_line"
  fi
  row "$name" "$result" $((SECONDS - start)) "$note"
  [[ $result == skipped ]] || list_notices
}

# What the latest program gave as its counts or its main figure.
headline() {
  local forms=(
    '[0-9]+ passed; [0-9]+ failed(; [0-9]+ ignored)?'
    '[0-9]+ of [0-9]+ probes finished'
    '^[0-9]+ benchmarks: .*'
    '^[0-9.]+ tokens a second after the first'
    '^(tokens a second|bus bandwidth) beside .*'
  )
  grep -aoE "$(printf '%s\n' "${forms[@]}")" "$work/output" | tail -n 1
}

# Lists below its row the parts of the latest program that were skipped or failed.
list_notices() {
  local notices notice most=12
  # A test's first line follows its name.
  mapfile -t notices < <(grep -aoE '(^|\.\.\. )(skipped:?|FAILED|NOT RUN) .*' "$work/output")
  for notice in "${notices[@]:0:most}"; do
    notice=${notice#... }
    say "    ${notice:0:200}"
  done
  ((${#notices[@]} <= most)) || say "    and $((${#notices[@]} - most)) more in log.txt"
}

# shorten_log BYTES. Keeps only both ends of a flood of output that follows this many bytes.
shorten_log() {
  (($(wc -c <"$work/output") > 512 * 1024)) || return 0
  truncate -s "$1" "$log"
  {
    head -c 128K "$work/output"
    printf '\n[the middle of this output is left out]\n'
    tail -c 128K "$work/output"
  } >>"$log"
}

finish() {
  [[ -n $matched ]] || fail "nothing that can run here matches the filter $filter"
  if [[ -n $rehearsal ]]; then
    printf '\n%s rows failed in this rehearsal. The table and the log are in %s\n' "$failures" "$out"
  else
    printf '\n%s rows failed. The table, the log and the figures are in %s\n' "$failures" "$out"
  fi
  ((failures == 0))
}
