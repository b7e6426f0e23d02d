#!/usr/bin/env bash
# Align a data folder's transcripts with a monophone model, into <dir>/ali.N.gz.
#
# Usage: align.sh [--cmd CMD] [--nj N] <data-dir> <lang-dir> <model> <dir>
#
# With "flat" for the model, the frames are shared equally among the states.
# shellcheck source=egs/steps/common.sh
. common.sh
parse_options "cmd nj" 4 "$@"
data=${args[0]} lang=${args[1]} model=${args[2]} dir=${args[3]}

need "$data/text"
split_lines "$data/feats.scp" "$dir/split"
rm -f "$dir"/ali.*.gz
if [[ $model == flat ]]; then
  aligner=(align-mono --flat-start=true "$lang" "ark:$data/text" "scp:$dir/split/JOB")
else
  use_model "$model"
  aligner=("${forward[@]}" "scp:$dir/split/JOB" ark:- \| align-mono "$lang" "ark:$data/text" ark:-)
fi
job JOB=1:"$nj" "$dir/log/align.JOB.log" "${aligner[@]}" "ark:| gzip -1 >'$dir/ali.JOB.gz'"
warn_of_skipped "$dir"/log/align.*.log
