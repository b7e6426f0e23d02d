#!/usr/bin/env bash
# Sequence-train one nnet2 model with each of CNTK's options on and off, and print the test WERs.
#
# Usage: run.sh [--seeds 1:2:3] [--criteria smbr:mmi] [--num-epochs 4] <model> <data-dir> <work-dir>
#
# The data folder is laid out as egs/digits/s5/data is: HCLG.fst, words.txt, silence.csl,
# train/{feats.ark,ali.ark.gz,lat.ark.gz} and test/{feats.ark,text}. Each seed is another order of
# the examples. Results that the work folder has already are kept, so a stopped run can go on.
# Kaldi's decode-faster-mapped must be on PATH, or in $KALDI_BIN.
# shellcheck source=/dev/null
. "$(dirname -- "$0")/../steps/set_path.sh"
# shellcheck source=egs/steps/common.sh
. common.sh
seeds=1:2:3 criteria=smbr:mmi num_epochs=4
parse_options "seeds criteria num_epochs" 3 "$@"
[[ $criteria =~ ^(smbr|mmi|smbr:mmi)$ ]] || die "--criteria is smbr, mmi or smbr:mmi."
[[ $seeds =~ ^[0-9]+(:[0-9]+)*$ ]] || die "--seeds takes numbers with colons between them."
PATH=$PATH${KALDI_BIN:+:$KALDI_BIN}
need "${args[0]}" "${args[1]}"
model=$(absolute "${args[0]}") data=$(absolute "${args[1]}")
mkdir -p -- "${args[2]}" && CDPATH='' cd -- "${args[2]}"
if [[ -e 0.mdl ]]; then
  [[ 0.mdl -ef $model && data -ef $data ]] || die "$PWD holds results for another model or data."
else
  ln -sfn "$data" data && ln -s "$model" 0.mdl
fi

declare -A criterion_options=(
  [smbr]="--learning-rate=0.0002 --one-silence-class=true"
  [mmi]="--learning-rate=0.001 --boost=0.1"
)
variants=(
  "" --realign --realign-reference --silence-arcs --smoothing=0.05
  --accuracy-class=senone --accuracy-class=monophone
  "--realign --realign-reference --silence-arcs --smoothing=0.05"
)

# score <model> <dir>: leave the model's WER in <dir>/result.
score() {
  job "$2/decode.log" \
    nnet-am-compute --apply-log --divide-by-priors "$1" ark:data/test/feats.ark ark:- \| \
    decode-faster-mapped --beam=15 --acoustic-scale=0.1 "$1" data/HCLG.fst ark:- "ark,t:$2/ids"
  awk 'NR == FNR { word[$2] = $1; next } { for (i = 2; i <= NF; i++) $i = word[$i]; print }' \
    data/words.txt "$2/ids" >"$2/text"
  job "$2/wer.log" compute-wer --text ark:data/test/text "ark:$2/text"
  awk '/^%WER/ { print $2 }' "$2/wer.log" >"$2/result"
}

# train <dir> <seed> <options>...
train() {
  local epoch from=0.mdl
  [[ -e $2.degs ]] || job "shuffle.$2.log" \
    nnet-shuffle-egs-discriminative --srand="$2" ark:all.degs ark:- \| \
    nnet-combine-egs-discriminative ark:- "ark:$2.degs"
  for ((epoch = 1; epoch <= num_epochs; epoch++)); do
    job "$1/train.$epoch.log" nnet-train-discriminative-simple --use-gpu=no \
      --silence-phones="$(<data/silence.csl)" "${@:3}" "$from" "ark:$2.degs" "$1/final.mdl"
    warn_of_skipped "$1/train.$epoch.log"
    from=$1/final.mdl
  done
}

# CNTK's options need every frame, so all variants train on examples that have them.
[[ -e all.degs ]] || job get_egs.log \
  nnet-get-egs-discriminative --excise=false 0.mdl ark:data/train/feats.ark \
  "ark:gunzip -c data/train/ali.ark.gz |" "ark:gunzip -c data/train/lat.ark.gz |" ark:all.degs
[[ -s start/result ]] || score 0.mdl start
echo "Before sequence training: $(<start/result)"

for criterion in ${criteria//:/ }; do
  for variant in "${variants[@]}"; do
    [[ $criterion$variant != smbr--accuracy-class=senone ]] || continue # That is sMBR's own class.
    [[ $criterion$variant != mmi--realign-reference ]] || variant="--realign $variant"
    read -ra options <<<"--criterion=$criterion ${criterion_options[$criterion]} $variant"
    results=()
    for seed in ${seeds//:/ }; do
      dir=$criterion${variant//[ =]/}/epochs$num_epochs-seed$seed
      if [[ ! -s $dir/result ]]; then
        train "$dir" "$seed" "${options[@]}"
        score "$dir/final.mdl" "$dir"
      fi
      results+=("$(<"$dir/result")")
    done
    mean=$(printf '%s\n' "${results[@]}" | awk '{ sum += $1 } END { printf "%.2f", sum / NR }')
    echo "$criterion ${variant:-as in Kaldi}: $mean (${results[*]})"
  done
done
