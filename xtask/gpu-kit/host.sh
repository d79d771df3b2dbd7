# shellcheck shell=bash
# Part of `run`: learns from the doctor what this machine has, and finds the libraries that it lacks.

# The doctor's latest report.
report=

examine() { report=$(timeout -k 2 30 "$work/examples/doctor" 2>&1); }

# field SECTION LABEL. Prints that line's value in the report, and fails if there is none.
field() {
  local pattern=$'\n'$1$'(\n [^\n]*)*\n  '$2$' +([^\n]*)'
  [[ $'\n'$report =~ $pattern ]] && printf '%s\n' "${BASH_REMATCH[2]}"
}

lacks() { field "$1" problem >/dev/null; }

has_several_gpus() { field Driver 'device 1' >/dev/null; }

is_hopper() { [[ $(field Driver 'device 0') == *'capability 9.0'* ]]; }

# Before CUDA 11.7 the driver refuses the call that a gate is made of.
has_gates() {
  [[ ! $(field Driver version) =~ ([0-9]+)\.([0-9]+) ]] ||
    ((BASH_REMATCH[1] * 100 + BASH_REMATCH[2] >= 1107))
}

# Hosts set up for PyTorch have the libraries as wheels, often in a Python that is not active.
# Activating it would replace those that were found too, so only a missing one's file is named.
take_from_wheels() {
  local library variable path prefix missing=()
  for library in NVRTC cuBLAS NCCL; do
    ! lacks $library || missing+=("$library")
  done
  ((${#missing[@]})) || return 0
  prefix=$(timeout 10 python3 -c 'import sys; print(sys.prefix)' 2>/dev/null) || return 0
  VIRTUAL_ENV=$prefix examine
  for library in "${missing[@]}"; do
    variable=CUDA_SAFE_${library^^}
    if ! lacks "$library" && path=$(field "$library" path); then
      export "$variable=$path"
    fi
  done
  examine
}

check_machine() {
  local status=0 is_simulator=
  examine && take_from_wheels || status=$?
  printf '%s\n\n' "$report" | tee "$out/doctor.txt"
  [[ $(field Driver 'device 0') != *[sS]imulator* ]] || is_simulator=yes
  if [[ $report == *GLIBC_*"not found"* ]] && ((status != 0)); then
    fail "this host's glibc is older than the kit needs. Build the kit on a system as old as this."
  elif [[ -n $rehearsal && -z $is_simulator ]]; then
    fail 'a rehearsal needs the simulator. In a checkout with no GPU, first run: eval "$(cargo xtask env)"'
  elif ((status != 0)); then
    fail "no GPU is usable, so nothing ran. The report above says why."
  elif [[ -z $rehearsal && -n $is_simulator ]]; then
    fail "the driver is the simulator, which is not a GPU. Unset CUDA_SAFE_DRIVER, or use --rehearse."
  fi
  if [[ -n $rehearsal ]]; then
    say "REHEARSAL on the simulator, which is not a GPU. Results are checked, and there are no figures." |
      tee -a "$log"
  fi
  ! lacks NVRTC || row NVRTC MISSING 0 "no kernel compiles; set CUDA_HOME or CUDA_SAFE_NVRTC"
  ! lacks cuBLAS || row cuBLAS MISSING 0 "no BLAS call runs; set CUDA_HOME or CUDA_SAFE_CUBLAS"
}
