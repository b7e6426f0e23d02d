#!/usr/bin/env bash
# Sequence-train the nnet1, nnet2 or nnet3 model of a Kaldi experiment, and keep the epoch that is
# best on held-out utterances. Run it from the folder that your own recipe runs in.
#
# Usage: run.sh [options] <data-dir> <lang-dir> <model-dir> <ali-dir> <denlat-dir> <out-dir>
#  e.g.: run.sh data/train data/lang exp/nnet5 exp/nnet5_ali exp/nnet5_denlats exp/nnet5_smbr
#
#   --criterion, --boost, --learning-rate, --num-epochs, --one-silence-class, --acoustic-scale
#                        their defaults are in conf/sequence.conf; --config FILE reads others
#   --num-heldout 300    utterances held out, but at most a fifth
#   --graph DIR          choose by the held-out WER with DIR/HCLG.fst, not by the objective
#   --transform-dir DIR  nnet2's fMLLR transforms; those in <ali-dir>, if any, unless given
#   --feats-as-is false  if true, feats.scp is already what the network reads
#   --num-threads N      for nnet2 and nnet3; all cores unless given
#   --stage 0, --nj 2, --cmd run_local.sh
#   --train-stage 0      with --stage 2, the epoch to resume at
here=$(CDPATH='' cd -- "$(dirname -- "$0")" && pwd)
# shellcheck source=/dev/null
. "$here/path.sh" && . "$here/cmd.sh"
# shellcheck source=egs/steps/common.sh
. common.sh
criterion='' boost='' learning_rate='' num_epochs='' one_silence_class=true acoustic_scale=''
num_heldout=300 graph='' transform_dir='' feats_as_is=false train_stage=0
num_threads=$(getconf _NPROCESSORS_ONLN)
parse_options "stage nj cmd criterion boost learning_rate num_epochs one_silence_class \
  acoustic_scale num_heldout graph transform_dir feats_as_is train_stage num_threads" 6 \
  --config "$here/conf/sequence.conf" "$@"
data=${args[0]} lang=${args[1]} source_dir=${args[2]} ali_dir=${args[3]} lat_dir=${args[4]}
dir=${args[5]}
jobs=(--cmd "$cmd" --nj "$nj")

for folder in "${args[@]}" "$graph" "$transform_dir"; do
  [[ ! $folder =~ [][\'\"\$\`\\\;\&\|\<\>\(\)*?@,]|JOB|^- ]] ||
    die "'$folder' cannot go into a job's command line; use a link with a plainer name."
done
for folder in "${args[@]:0:5}"; do
  [[ ! $folder -ef $dir ]] || die "$dir is an input; give a folder of its own for the output."
done
[[ -e $dir/heldout || ! -e $dir/final.mdl ]] || die "$dir holds another experiment."
model=$source_dir/final.nnet
[[ -e $model ]] || model=$source_dir/final.mdl
need "$data/feats.scp" "$lang/phones/silence.csl" "$model" "$ali_dir/ali.1.gz"
[[ -e $lat_dir/lat.scp ]] || need "$lat_dir/lat.1.gz"
[[ ! $graph ]] || need "$graph"/{HCLG.fst,words.txt} "$data/text"
! grep -qs '[2-9]' "$source_dir/frame_subsampling_factor" ||
  die "$source_dir subsamples frames, as chain models do; those cannot be trained here."
[[ ! -e $source_dir/tree || ! -e $ali_dir/tree ]] || cmp -s "$source_dir/tree" "$ali_dir/tree" ||
  die "$source_dir and $ali_dir have different trees."
install_if_needed

if begin 0 "hold utterances out, and compute the network's input"; then
  total=$(grep -ac '[^[:space:]]' "$data/feats.scp" || true)
  ((total >= 5)) || die "$data/feats.scp has too few utterances to hold any out."
  num_heldout=$((num_heldout < total / 5 ? num_heldout : total / 5))
  mkdir -p "$dir"/{train,heldout}
  # Evenly spaced, so that they cover the speakers.
  sed $'1s/^\xef\xbb\xbf//' "$data/feats.scp" | sort | dir=$dir awk -v n=$num_heldout -v total="$total" '
    /[^ \t\r]/ { print >(ENVIRON["dir"] (i++ * n % total < n ? "/heldout" : "/train") "/raw.scp") }'
  for set in train heldout; do
    if $feats_as_is; then
      cp "$dir/$set/raw.scp" "$dir/$set/feats.scp"
    else
      "$here/local/input_feats.sh" --cmd "$cmd" "$data" "$model" "${transform_dir:-$ali_dir}" \
        "$dir/$set"
    fi
  done
fi

if begin 1 "gather the alignments and lattices"; then
  for set in train heldout; do
    make_sequence_set.sh "${jobs[@]}" --criterion "$criterion" \
      "$dir/$set" "$model" "$ali_dir" "$lat_dir" "$dir/$set/set"
  done
  echo "$criterion" >"$dir/criterion"
fi

if begin 2 "train with $criterion"; then
  need "$dir/criterion"
  [[ $(<"$dir/criterion") == "$criterion" ]] || die "another --criterion needs --stage 1."
  [[ ! $graph ]] || sed $'1s/^\xef\xbb\xbf//' "$data/text" |
    awk 'NR == FNR { held[$1]; next } $1 in held' "$dir/heldout/feats.scp" - >"$dir/heldout/text"
  train_sequence.sh "${jobs[@]}" --stage "$train_stage" --criterion "$criterion" --boost "$boost" \
    --learning-rate "$learning_rate" --num-epochs "$num_epochs" --num-threads "$num_threads" \
    --one-silence-class "$one_silence_class" --acoustic-scale "$acoustic_scale" \
    --silence-phones "$(tr -cd 0-9: <"$lang/phones/silence.csl")" \
    --graph "$graph" --data "$dir/heldout" "$model" "$dir/train/set" "$dir/heldout/set" "$dir"
  plot "$dir" "$dir/training.png"
fi
