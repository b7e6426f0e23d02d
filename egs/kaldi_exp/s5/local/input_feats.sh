#!/usr/bin/env bash
# Turn <dir>/raw.scp into <dir>/feats.scp, the way the files beside the model say it was trained.
#
# Usage: input_feats.sh [--cmd CMD] <data-dir> <model> <transform-dir> <dir>
#
# Deltas, splicing and transforms are left to Kaldi's programs, which must then be on PATH.
# shellcheck source=egs/steps/common.sh
. common.sh
parse_options cmd 4 "$@"
data=${args[0]} model=${args[1]} transform_dir=${args[2]} dir=${args[3]}
from=$(dirname "$model")
remedy="make a data folder of the network's input, and give --feats-as-is true."

pipeline=ark: input="'scp:$dir/raw.scp'"
# add <program> <its arguments before the input>
add() {
  command -v "$1" >/dev/null || die "$from needs Kaldi's $1 on PATH; or $remedy"
  pipeline+="$1 $2 $input ark:- | " input=ark:-
}
options() { [[ ! -e $from/$1 ]] || tr '\r\n' '  ' <"$from/$1"; }

for file in final.ie.id ivector_dim online_cmvn online_cmvn_opts pytel_transform.py; do
  [[ ! -e $from/$file ]] || grep -qx 0 "$from/$file" || die "$from has $file; $remedy"
done

by_speaker="'--utt2spk=ark:$data/utt2spk'"
cmvn=$(options cmvn_opts)
[[ ! -e $from/norm_vars ]] || cmvn=--norm-vars=$(options norm_vars)
# An empty cmvn_opts means the defaults, but nnet1 takes no such file as no normalisation.
if [[ -e $from/cmvn_opts || $cmvn || ($model != *.nnet && -e $data/cmvn.scp) ]]; then
  need "$data"/{utt2spk,cmvn.scp}
  add apply-cmvn "$cmvn $by_speaker 'scp:$data/cmvn.scp'"
fi
[[ $(options delta_opts) != *-* ]] || add add-deltas "$(options delta_opts)"
[[ ! -e $from/delta_order ]] || add add-deltas "--delta-order=$(options delta_order)"

if [[ $model != *.nnet ]] && ! grep -aq '<Nnet3>' "$model"; then
  transforms=raw_trans
  if [[ -e $from/final.mat ]]; then
    add splice-feats "$(options splice_opts)"
    add transform-feats "'$from/final.mat'"
    transforms=trans
  fi
  if [[ -e $transform_dir/$transforms.1 ]]; then
    cat "$transform_dir/$transforms".[0-9]* >"$dir/trans.ark"
    add transform-feats "$by_speaker 'ark:$dir/trans.ark'"
  fi
fi

if [[ $pipeline == ark: ]]; then
  cp "$dir/raw.scp" "$dir/feats.scp"
else
  store_feats "$pipeline" "$dir"
  warn_of_skipped "$dir/log/store_feats.log"
fi
