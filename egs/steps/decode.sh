#!/usr/bin/env bash
# Decode a data folder into <dir>/lat.N.gz, and score the lattices into <dir>/wer and <dir>/hyp.
#
# Usage: decode.sh [options] <graph-dir> <data-dir> <model> <dir>
#
#   --config FILE, --cmd CMD, --nj N
#   --beam 15, --lattice-beam 6, --acoustic-scale 0.1
#   --lm-weights 10, --word-penalties 0   colon-separated values to score; the best comes last
#   --skip-scoring false
#
# The graph folder has HCLG.fst and words.txt.
# shellcheck source=egs/steps/common.sh
. common.sh
beam=15 lattice_beam=6 acoustic_scale=0.1 lm_weights=10 word_penalties=0 skip_scoring=false
parse_options "cmd nj beam lattice_beam acoustic_scale lm_weights word_penalties skip_scoring" 4 "$@"
graph=${args[0]} data=${args[1]} model=${args[2]} dir=${args[3]}

use_model "$model"
split_lines "$data/feats.scp" "$dir/split"
rm -f "$dir"/lat.*.gz "$dir/wer" "$dir/hyp"
job JOB=1:"$nj" "$dir/log/decode.JOB.log" "${forward[@]}" "scp:$dir/split/JOB" ark:- \| \
  latgen-simple-mapped --beam="$beam" --lattice-beam="$lattice_beam" --allow-partial=true \
  --acoustic-scale="$acoustic_scale" "$transitions" "$graph/HCLG.fst" ark:- \
  "ark:| gzip -1 >'$dir/lat.JOB.gz'"
warn_of_skipped "$dir"/log/decode.*.log

if ! $skip_scoring; then
  job "$dir/log/score.log" \
    lattice-to-wer --lm-weights="$lm_weights" --word-penalties="$word_penalties" \
    "$graph/words.txt" "ark:$(archives "$dir" lat)" "ark:$data/text" "ark:$dir/hyp" \> "$dir/wer"
fi
