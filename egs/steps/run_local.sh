#!/usr/bin/env bash
# Run a command on this machine, with a log for each job. It takes the arguments of Kaldi's run.pl.
#
# Usage: run_local.sh [--max-jobs-run N] [JOB=1:N] <log> <command>...
#
# JOB in the log's name and in the command becomes each number in turn. Options meant for a queue,
# such as --mem 2G, are passed over.
set -euo pipefail

limit=$(getconf _NPROCESSORS_ONLN)
while [[ ${1-} == --* ]] && (($# > 1)); do
  [[ $1 != --max-jobs-run ]] || limit=$2
  shift 2
done
name='' first=1 last=1
if [[ ${1-} =~ ^([A-Za-z_]+)=([0-9]+):([0-9]+)$ ]]; then
  name=${BASH_REMATCH[1]} first=${BASH_REMATCH[2]} last=${BASH_REMATCH[3]}
  shift
fi
(($# > 1)) || { sed -n 's/^# Usage/Usage/p' "$0" >&2 && exit 1; }

# As with run.pl, a word with a space in it is quoted, and any other, such as |, is shell syntax.
log=$1 command=''
for word in "${@:2}"; do
  [[ $word && $word != *[[:space:]]* ]] || word=\"${word//\"/\\\"}\"
  command+="$word "
done

run_job() {
  local status=0
  [[ ! $name ]] || log=${log//$name/$1} command=${command//$name/$1}
  mkdir -p "$(dirname "$log")"
  {
    printf '# %s\n# Started at %s\n' "$command" "$(date)"
    bash -c "$command" </dev/null || status=$?
    echo "# Ended (code $status) at $(date), elapsed time $SECONDS seconds"
  } >"$log" 2>&1
  ((status == 0))
}
export -f run_job
export name log command
# shellcheck disable=SC2016
seq "$first" "$last" | xargs -n 1 -P "$limit" bash -c 'run_job "$1"' run_job || exit 1
