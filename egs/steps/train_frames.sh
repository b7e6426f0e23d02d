#!/usr/bin/env bash
# Train an nnet1 monophone model from a flat start, with cross-entropy on shuffled frames.
#
# Usage: train_frames.sh [options] <proto-dir> <data-dir> <lang-dir> <dir>
#
#   --config FILE, --cmd CMD, --nj N
#   --learn-rates "0.008 0.004"   a rate for each epoch
#   --realign-after "1"           the epochs after which the net aligns the data again
#
# The proto folder has feature_transform.proto, nnet.proto and any protos nested in it. In them,
# NUM_PDFS stands for the size of the output. The result is <dir>/final.nnet.
# shellcheck source=egs/steps/common.sh
. common.sh
learn_rates="0.008 0.004" realign_after=1
parse_options "cmd nj learn_rates realign_after" 4 "$@"
protos=${args[0]} data=${args[1]} lang=${args[2]} dir=${args[3]}

align() {
  align.sh --cmd "$cmd" --nj "$nj" "$data" "$lang" "$1" "$dir/ali"
  job "$dir/log/targets.log" ali-to-targets "$dir/final.mdl" "ark:$(archives "$dir/ali" ali)" \
    "ark:$dir/targets.ark" "$dir/ali_train_pdf.counts"
}

need "$protos"/{feature_transform,nnet}.proto "$data/feats.scp" "$lang"/{trans.mdl,tree,num_pdfs}
mkdir -p "$dir"
rm -f "$dir"/*.nnet "$dir"/log/train.*.log
cp "$lang/trans.mdl" "$dir/final.mdl"
cp "$lang/tree" "$dir"
for proto in "$protos"/*.proto; do
  sed "s/NUM_PDFS/$(<"$lang/num_pdfs")/g" "$proto" >"$dir/${proto##*/}"
done
job "$dir/log/initialize.log" \
  nnet-initialize "$dir/feature_transform.proto" "$dir/final.feature_transform" \&\& \
  nnet-initialize "$dir/nnet.proto" "$dir/0.nnet"
shuffle_lines "$data/feats.scp" >"$dir/train.scp"
align flat

epoch=0
for rate in $learn_rates; do
  epoch=$((epoch + 1))
  job "$dir/log/train.$epoch.log" nnet-train-frmshuff --learn-rate="$rate" \
    --randomizer-seed=$epoch --feature-transform="$dir/final.feature_transform" \
    "scp:$dir/train.scp" "ark:$dir/targets.ark" "$dir/$((epoch - 1)).nnet" "$dir/$epoch.nnet"
  echo "  epoch $epoch: $(grep -ao 'AvgLoss: [^ ]*' "$dir/log/train.$epoch.log" | tail -n 1)"
  [[ " $realign_after " != *" $epoch "* ]] || align "$dir/$epoch.nnet"
done
cp "$dir/$epoch.nnet" "$dir/final.nnet"
