#!/usr/bin/env bash
# Sequence-train a small nnet2 model on the embedded digits, and show the WER before and after.
# If the commands do not work yet, it first installs them into the checkout's .venv.
#
# Usage: run.sh [--stage 0] [--nj 2] [--cmd run_local.sh] [--work DIR]
#
# It writes to exp/ in the work folder, which is this script's unless given.
here=$(CDPATH='' cd -- "$(dirname -- "$0")" && pwd)
# shellcheck source=/dev/null
. "$here/path.sh" && . "$here/cmd.sh"
# shellcheck source=egs/steps/common.sh
. common.sh
work=$here
parse_options "stage nj cmd work" 0 "$@"
install_if_needed
enter_work_folder "$work" "$here/conf"
ln -sfn "$here/data" exp/embedded
data=exp/embedded dir=exp/smbr

if begin 0 "index the held-out features"; then
  store_feats ark:$data/test/feats.ark exp/test
  cp $data/test/text exp/test
fi

if begin 1 "train with sMBR"; then
  train_sequence.sh --config exp/conf/smbr.conf --cmd "$cmd" --nj "$nj" \
    --silence-phones "$(<$data/silence.csl)" --graph $data --data exp/test \
    $data/final.mdl $data/train $data/test $dir
  plot $dir exp/training.png
fi

# The last epoch counts, not the best: no data is left to test a choice on.
need $dir/RESULTS
last=$(awk '$1 ~ /^[0-9]+$/ { epoch = $1 } END { print epoch }' $dir/RESULTS)
report() {
  echo "$(sed 's/ --.*//' "$dir/log/wer.$1.log") and held-out objective" \
    "$(awk -v epoch="$1" '$1 == epoch { printf "%.4f", $3 }' $dir/RESULTS) $2"
}
{ report 0 "before training" && report "$last" "after $last epochs of sMBR"; } | tee exp/RESULTS
