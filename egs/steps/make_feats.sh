#!/usr/bin/env bash
# Compute features for a data folder, and normalise each utterance's means and variances.
#
# Usage: make_feats.sh [--cmd CMD] [--nj N] <feature-config> <data-dir>
#
# It reads wav.scp, and segments if there is one, and writes feats.scp.
# shellcheck source=egs/steps/common.sh
. common.sh
parse_options "cmd nj" 2 "$@"
config=${args[0]} data=${args[1]}
part=$data/split/JOB

rm -f "$data/feats.scp" "$data"/feats.*.ark
if [[ -e $data/segments ]]; then
  split_lines "$data/segments" "$data/split"
  audio=("--segments=$part" "scp:$data/wav.scp")
else
  split_lines "$data/wav.scp" "$data/split"
  audio=("scp:$part")
fi
job JOB=1:"$nj" "$data/log/make_feats.JOB.log" \
  wav-to-feats --config="$config" "${audio[@]}" "ark:$part.ark" \&\& \
  compute-cmvn-stats "ark:$part.ark" ark:- \| \
  apply-cmvn --norm-vars=true ark:- "ark:$part.ark" "ark,scp:$data/feats.JOB.ark,$part.scp"
warn_of_skipped "$data"/log/make_feats.*.log
sort "$data"/split/*.scp >"$data/feats.scp"
rm -r "$data/split"
