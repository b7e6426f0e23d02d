#!/usr/bin/env bash
# Sequence-train an nnet1, nnet2 or nnet3 model, and keep the epoch that is best on held-out data.
#
# Usage: train_sequence.sh [options] <model> <train-set> <heldout-set> <dir>
#
#   --config FILE, --cmd CMD, --nj N
#   --stage 0                  the epoch to resume at
#   --criterion smbr           smbr, mpfe or mmi
#   --boost 0, --silence-phones 1:2:3, --one-silence-class true, --acoustic-scale 0.1
#   --learning-rate 0.00002, --num-epochs 4
#   --num-threads 1            nnet2 and nnet3: more are faster, but no two runs are the same
#   --graph DIR, --data DIR    decode this held-out data at each epoch, and choose by its WER
#   --decode-config FILE       options for decode.sh
#
# The sets come from make_sequence_set.sh. Epoch 0, the given model, is a candidate too. The one
# chosen is <dir>/final.mdl or <dir>/final.nnet; <dir>/RESULTS has the figures of each.
# shellcheck source=egs/steps/common.sh
. common.sh
criterion=smbr boost=0 silence_phones='' one_silence_class=true acoustic_scale=0.1
learning_rate=0.00002 num_epochs=4 num_threads=1 graph='' data='' decode_config=/dev/null
parse_options "cmd nj stage criterion boost silence_phones one_silence_class acoustic_scale \
  learning_rate num_epochs num_threads graph data decode_config" 4 "$@"
model=${args[0]} train_set=${args[1]} heldout_set=${args[2]} dir=${args[3]}
ext=${model##*.}

[[ $criterion =~ ^(smbr|mpfe|mmi)$ ]] || die "--criterion is smbr, mpfe or mmi, not '$criterion'."
[[ $criterion == mmi || $boost =~ ^0(\.0*)?$ ]] || die "--boost needs --criterion mmi."
need "$model" "$train_set" "$heldout_set"
source_dir=$(dirname "$model")
[[ ! $source_dir -ef $dir ]] || die "$dir holds the model to start from; give another folder."

if ((stage <= 0)); then
  mkdir -p "$dir"
  rm -rf "$dir"/[0-9]*."$ext" "$dir"/decode_[0-9]* "$dir"/log/{train,heldout,wer}.*.log
  # What Kaldi's decoding scripts, and ours, look for beside a model.
  for file in final.{mdl,mat,feature_transform,ie.id} {prior_,ali_train_pdf.}counts tree \
    phones.txt {cmvn,online_cmvn,splice,delta}_opts delta_order norm_vars; do
    rm -f "$dir/$file"
    [[ ! -e $source_dir/$file ]] || cp "$source_dir/$file" "$dir"
  done
  cp "$model" "$dir/0.$ext"
fi
rm -f "$dir/final.$ext" "$dir/RESULTS"
use_model "$dir/0.$ext"

shared=(--acoustic-scale="$acoustic_scale" --silence-phones="$silence_phones")
if [[ $criterion == mmi ]]; then
  shared+=(--boost="$boost")
else
  shared+=(--one-silence-class="$one_silence_class")
fi
if [[ $ext != nnet ]]; then
  trainer=(nnet-train-discriminative-parallel --criterion="$criterion" --num-threads="$num_threads")
  trainer+=(--learning-rate="$learning_rate")
else
  case $criterion in
    mmi) trainer=(nnet-train-mmi-sequential) ;;
    mpfe) trainer=(nnet-train-mpe-sequential --do-smbr=false) ;;
    smbr) trainer=(nnet-train-mpe-sequential --do-smbr=true) ;;
  esac
  trainer+=(--learn-rate="$learning_rate" "${nnet1_options[@]}")
fi

# pass <log> <set> <model-in> [<model-out>]: with no model to write, the trainer only evaluates.
pass() {
  local inputs=("ark:gunzip -c '$2'/degs*.ark.gz |") line
  if [[ $ext == nnet ]]; then
    inputs=("$transitions")
    while read -r line; do inputs+=("$line"); done <"$2/inputs"
  fi
  job "$1" "${trainer[@]}" "${shared[@]}" "$3" "${inputs[@]}" "${@:4}"
  warn_of_skipped "$1"
  if grep -aq '^WARNING.*clearly worse' "$1"; then
    echo "${0##*/}: warning: this epoch harmed the model; lower --learning-rate. See $1" >&2
  fi
}

objective() {
  sed -nE 's/.*(objective function|objective\/frame|frame-accuracy) is (.* = )?([^ ]+).*/\3/p' \
    "$1" | tail -n 1
}

row() {
  local train=- wer=-
  need "$dir/log/heldout.$1.log"
  (($1 == 0)) || train=$(objective "$dir/log/train.$1.log")
  [[ ! $graph ]] || wer=$(cut -d' ' -f2 "$dir/log/wer.$1.log")
  columns "$1" "$train" "$(objective "$dir/log/heldout.$1.log")" "$wer"
}

columns() { printf '%7s %16s %19s %13s\n' "$@"; }

columns epoch "train objective" "held-out objective" "held-out WER" | tee "$dir/epochs"
for ((epoch = 0; epoch <= num_epochs; epoch++)); do
  if ((epoch >= stage)); then
    ((epoch == 0)) ||
      pass "$dir/log/train.$epoch.log" "$train_set" "$dir/$((epoch - 1)).$ext" "$dir/$epoch.$ext"
    pass "$dir/log/heldout.$epoch.log" "$heldout_set" "$dir/$epoch.$ext"
    if [[ $graph ]]; then
      decode.sh --config "$decode_config" --cmd "$cmd" --nj "$nj" \
        "$graph" "$data" "$dir/$epoch.$ext" "$dir/decode_$epoch"
      tail -n 1 "$dir/decode_$epoch/wer" >"$dir/log/wer.$epoch.log"
    fi
  fi
  row $epoch | tee -a "$dir/epochs"
done

# The lowest WER, if there are any; then the highest objective.
best=$(sed 1d "$dir/epochs" | sort -s -k4,4g -k3,3gr | awk 'NR == 1 { print $1 }')
cp "$dir/$best.$ext" "$dir/final.$ext"
[[ ! $graph ]] || cp "$dir/log/wer.$best.log" "$dir/best_wer"
echo "Epoch $best is best on the held-out data; it is $dir/final.$ext" | tee -a "$dir/epochs"
mv "$dir/epochs" "$dir/RESULTS"
