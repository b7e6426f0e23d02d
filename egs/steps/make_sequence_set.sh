#!/usr/bin/env bash
# Gather features, alignments and lattices into a set that train_sequence.sh reads.
#
# Usage: make_sequence_set.sh [options] <data-dir> <model> <ali-dir> <lat-dir> <dir>
#
#   --cmd CMD, --nj N
#   --criterion smbr   the criterion that examples are made for
#
# For nnet2 and nnet3 the set is shuffled examples, degs.N.ark.gz. For nnet1, which trains on
# whole utterances, it is the file "inputs", with the three rspecifiers.
# shellcheck source=egs/steps/common.sh
. common.sh
criterion=smbr
parse_options "cmd nj criterion" 5 "$@"
data=${args[0]} model=${args[1]} ali_dir=${args[2]} lat_dir=${args[3]} dir=${args[4]}
utterances_per_archive=2000 # Each archive is shuffled in memory.

need "$data/feats.scp" "$model"
alignments=$(archives "$ali_dir" ali)
if [[ -e $lat_dir/lat.scp ]]; then
  lattices=scp:$lat_dir/lat.scp
else
  lattices=ark:$(archives "$lat_dir" lat)
fi
mkdir -p "$dir"
rm -f "$dir"/degs.*.ark.gz "$dir/inputs"

if [[ $model == *.nnet ]]; then
  shuffle_lines "$data/feats.scp" >"$dir/feats.scp"
  printf '%s\n' "scp:$dir/feats.scp" "$lattices" "ark:$alignments" >"$dir/inputs"
  exit
fi

split_lines "$data/feats.scp" "$dir/split"
num_archives=$(($(wc -l <"$data/feats.scp") / utterances_per_archive + 1))
parts=()
for ((n = 1; n <= num_archives; n++)); do parts+=("ark:$dir/split/$n.JOB.ark"); done
job JOB=1:"$nj" "$dir/log/get_egs.JOB.log" \
  nnet-get-egs-discriminative --criterion="$criterion" "$model" "scp:$dir/split/JOB" \
  "ark,s,cs:$alignments" "${lattices/#ark:/ark,s,cs:}" ark:- \| \
  nnet-copy-egs-discriminative ark:- "${parts[@]}"
warn_of_skipped "$dir"/log/get_egs.*.log
job JOB=1:"$num_archives" "$dir/log/shuffle.JOB.log" \
  nnet-shuffle-egs-discriminative --srand=JOB "ark:cat '$dir/split'/JOB.*.ark |" ark:- \| \
  nnet-combine-egs-discriminative ark:- "ark:| gzip -1 >'$dir/degs.JOB.ark.gz'"
rm -r "$dir/split"
