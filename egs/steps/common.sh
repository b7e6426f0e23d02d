# shellcheck shell=bash
# What the recipes and their steps share. They source it after path.sh has put it on PATH.
set -euo pipefail
shopt -s nullglob

cmd=${train_cmd:-run_local.sh}
nj=2
stage=0

die() {
  echo "${0##*/}: $*" >&2
  exit 1
}

# A script's usage is the comment that opens it.
usage() { sed -n '1d; /^#/!q; s/^# \{0,1\}//p' "$0"; }

# parse_options <names of the options> <number of arguments> "$@"
# "--some-name value" or "--some-name=value" sets $some_name. "--config file" reads such options
# from a file, and the last value wins. The arguments are left in the array $args.
parse_options() {
  local _names=" $1 config " _count=$2 _value _line
  shift 2
  while [[ ${1-} == -* ]]; do
    case $1 in
      -h | --help) usage && exit ;;
      *=*) _value=${1#*=} ;;
      *) _value=${2?"$1 needs a value"} && set -- "$1" "${@:3}" ;;
    esac
    if [[ ${1%%=*} == --config ]]; then
      need "$_value"
      while read -r _line || [[ $_line ]]; do
        _line=${_line#$'\xef\xbb\xbf'} && _line=${_line%%#*}
        _line=${_line%"${_line##*[![:space:]]}"}
        [[ ! $_line ]] || set_option "${_line%%=*}" "${_line#*=}"
      done <"$_value"
    else
      set_option "${1%%=*}" "$_value"
    fi
    shift
  done
  (($# == _count)) || { usage >&2 && die "expected $_count arguments after the options, not $#."; }
  # shellcheck disable=SC2034
  args=("$@")
}

set_option() {
  local _name=${1#--}
  _name=${_name//-/_}
  [[ $_name =~ ^[a-z_]+$ && $_names == *" $_name "* ]] || die "no option $1; --help lists them."
  case $_name in
    nj | num_*) [[ $2 =~ ^[1-9][0-9]{0,8}$ ]] || die "$1 must be a number from 1, not '$2'." ;;
    *stage) [[ $2 =~ ^(0|-?[1-9][0-9]{0,8})$ ]] || die "$1 must be a whole number, not '$2'." ;;
  esac
  [[ ! ${!_name} =~ ^(true|false)$ || $2 =~ ^(true|false)$ ]] || die "$1 must be true or false."
  printf -v "$_name" %s "$2"
}

need() {
  local file
  for file; do [[ -e $file ]] || die "$(absolute "$file") does not exist."; done
}

absolute() { if [[ $1 == /* ]]; then echo "$1"; else echo "$PWD/$1"; fi; }

# begin <number> <what it does>: announce a stage, or fail if --stage skips it.
begin() { ((stage <= $1)) && echo "Stage $1: $2"; }

# job [JOB=1:N] <log> <command>...: run through $cmd. A failure ends the script and shows the log.
job() {
  local range=() launcher log
  [[ $1 != JOB=* ]] || { range=("$1") && shift; }
  read -ra launcher <<<"$cmd"
  command -v "${launcher[0]-}" >/dev/null || die "cannot run '$cmd', which is the --cmd."
  mkdir -p "$(dirname "$1")"
  for log in "${1%%JOB*}"[0-9]*"${1##*JOB}"; do rm "$log"; done
  # A queue's job reads ./path.sh, which may be Kaldi's; so it puts our commands first again.
  "${launcher[@]}" ${range[@]+"${range[@]}"} "$1" \
    . set_path.sh \; set -o pipefail \; "${@:2}" && return
  for log in "$1" "${1%%JOB*}"[0-9]*"${1##*JOB}"; do
    grep -ahs -m 1 -E '^ERROR|command not found' "$log" >&2 && break
  done
  die "a job failed; see $(absolute "${1//JOB/*}")"
}

# warn_of_skipped <log>...: say so if jobs left out utterances of their share of the features.
warn_of_skipped() {
  local count
  count=$(cat "$@" | grep -ac '^WARNING.* Skipping') || return 0
  echo "${0##*/}: warning: $count skipped, as $(absolute "$1") and the logs beside it explain." >&2
}

# split_lines <file> <dir>: cut it into <dir>/1 to <dir>/$nj, in order. Lowers $nj if it must.
split_lines() {
  local count
  need "$1"
  count=$(grep -ac '[^[:space:]]' "$1") || die "$(absolute "$1") is empty."
  nj=$((nj < count ? nj : count))
  rm -rf "$2" && mkdir -p "$2"
  dir=$2 awk -v nj="$nj" -v count="$count" '/[^ \t\r]/ {
    file = ENVIRON["dir"] "/" int(done++ * nj / count) + 1
    if (file != last) close(last)
    print >file; last = file }' "$1"
}

shuffle_lines() { awk 'BEGIN { srand(1) } { print rand(), $0 }' "$1" | sort -g | cut -d' ' -f2-; }

# archives <dir> <name>: print a pipe that reads <dir>/<name>.1.gz, <name>.2.gz and so on.
archives() {
  local count=0
  need "$1/$2.1.gz"
  while [[ -e $1/$2.$((count + 1)).gz ]]; do count=$((count + 1)); done
  echo "seq $count | xargs -I@ gunzip -c '$1/$2.@.gz' |"
}

# store_feats <rspecifier> <data-dir>: write its feats.ark and feats.scp.
store_feats() {
  job "$2/log/store_feats.log" \
    apply-cmvn --norm-means=false none "$1" "ark,scp:$2/feats.ark,$2/feats.scp"
}

# use_model <model>: X.nnet is nnet1, with final.mdl and so on beside it; X.mdl is nnet2 or nnet3.
# Sets $transitions, $nnet1_options, and $forward, a command from features to log-likelihoods.
# shellcheck disable=SC2034
use_model() {
  local folder counts
  need "$1"
  folder=$(dirname "$1") transitions=$1
  if [[ $1 == *.nnet ]]; then
    transitions=$folder/final.mdl counts=$folder/prior_counts
    [[ -e $counts ]] || counts=$folder/ali_train_pdf.counts
    need "$transitions" "$counts" "$folder/final.feature_transform"
    nnet1_options=("--feature-transform=$folder/final.feature_transform")
    nnet1_options+=("--class-frame-counts=$counts")
    forward=(nnet-forward --no-softmax=true "${nnet1_options[@]}" "$1")
  elif grep -aq '<Nnet3>' "$1"; then
    forward=(nnet3-compute --use-priors=true "$1")
  else
    forward=(nnet-am-compute --apply-log=true --divide-by-priors=true "$1")
  fi
}

# install_if_needed: make the checkout's .venv, unless the commands work already.
install_if_needed() {
  local venv=$KALDI_PY_ROOT/.venv
  python3 "$KALDI_PY_ROOT/egs/steps/has_packages.py" 2>/dev/null && return
  python3 -c 'import sys; sys.exit(sys.version_info < (3, 11))' ||
    die "the python3 on PATH must be 3.11 or later."
  echo "Installing kaldi_py[asr] into $venv"
  mkdir -p "$venv"
  {
    { [[ -x $venv/bin/pip ]] || python3 -m venv "$venv"; } &&
      (cd "$KALDI_PY_ROOT" && "$venv/bin/python3" -m pip install --no-compile -e '.[asr]')
  } >"$venv/install.log" 2>&1 || die "the installation failed; see $venv/install.log"
  # shellcheck source=egs/steps/set_path.sh
  . set_path.sh
}

# plot [--title=TEXT] <folder>... <picture>: draw the learning curves, if matplotlib is there.
plot() {
  local picture=${*: -1}
  python3 -c 'import importlib.util as u, sys; sys.exit(not u.find_spec("matplotlib"))' || {
    echo "For a picture of this, run: $(command -v python3) -m pip install matplotlib" && return
  }
  job "$(dirname "$picture")/log/plot.log" plot-training "$@"
  echo "The learning curves are in $(absolute "$picture")"
}

# enter_work_folder <dir> <conf-dir>: go there, and link the options as exp/conf. From then on all
# paths are short and relative, whatever characters the folders' names have.
enter_work_folder() {
  local options
  need "$2"
  options=$(CDPATH='' cd -P -- "$2" && pwd)
  mkdir -p -- "$1/exp"
  CDPATH='' cd -- "$1"
  [[ $options -ef exp/conf ]] || ln -sfn "$options" exp/conf
}
