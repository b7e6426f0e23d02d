#!/usr/bin/env bash
# From audio to a word error rate on noisy strings of digits from the Free Spoken Digit Dataset:
# flat start, cross-entropy training, boosted MMI, then sMBR.
#
# Usage: run.sh [options]
#
#   --data DIR      the recordings, or an archive of them; downloaded to DIR if they are not there
#   --url URL       where to download them from
#   --work DIR      where data/ and exp/ go; this script's folder unless given
#   --conf DIR      another folder of option files, lexicon and protos
#   --stage 0, --nj 2, --cmd run_local.sh
#
# For your own speech, put wav.scp and text in data/train, data/dev and data/test of the work
# folder, and run with --stage 1 and your own --conf.
here=$(CDPATH='' cd -- "$(dirname -- "$0")" && pwd)
# shellcheck source=/dev/null
. "$here/path.sh" && . "$here/cmd.sh"
# shellcheck source=egs/steps/common.sh
. common.sh
data='' work=$here conf=$here/conf
url=https://github.com/Jakobovski/free-spoken-digit-dataset/archive/26eb9aaf.tar.gz
parse_options "stage nj cmd data url work conf" 0 "$@"
data=$(absolute "${data:-$work/downloads}")
install_if_needed
enter_work_folder "$work" "$conf"
conf=exp/conf lang=data/lang graph=exp/graph ce=exp/ce
jobs=(--cmd "$cmd" --nj "$nj")

if begin 0 "join the recordings into noisy strings of digits"; then
  python3 "$here/local/prepare_data.py" --url="$url" "$data" data
fi

if begin 1 "lexicon, graph and features"; then
  need data/{train,dev,test}/{wav.scp,text}
  mkdir -p $lang $graph
  grammar=--text=ark:data/train/text
  [[ ! -e $conf/lm.arpa ]] || grammar=--arpa=$conf/lm.arpa
  job $graph/log/make_graph.log make-mono-lang $conf/lexicon.txt $lang \> $lang/num_pdfs \&\& \
    make-mono-graph $grammar $lang $graph/HCLG.fst
  cp $lang/words.txt $graph
  for set in train dev test; do make_feats.sh "${jobs[@]}" $conf/features.conf data/$set; done
fi

if begin 2 "flat start and cross-entropy training"; then
  train_frames.sh --config $conf/cross_entropy.conf "${jobs[@]}" $conf data/train $lang $ce
fi

if begin 3 "alignments and denominator lattices"; then
  for set in train dev; do
    align.sh "${jobs[@]}" data/$set $lang $ce/final.nnet ${ce}_ali/$set
    decode.sh --config $conf/denlats.conf "${jobs[@]}" --skip-scoring true \
      $graph data/$set $ce/final.nnet ${ce}_denlats/$set
    make_sequence_set.sh "${jobs[@]}" \
      data/$set $ce/final.nnet ${ce}_ali/$set ${ce}_denlats/$set exp/sets/$set
  done
fi

# train_sequence <name> <dir of the model to start from>
train_sequence() {
  train_sequence.sh --config "$conf/$1.conf" "${jobs[@]}" --decode-config $conf/decode.conf \
    --silence-phones "$(<$lang/phones/silence.csl)" --graph $graph --data data/dev \
    "$2/final.nnet" exp/sets/train exp/sets/dev "exp/$1"
}
if begin 4 "boosted MMI"; then train_sequence bmmi $ce; fi
# Its epoch 0 is the best model so far, so its final model is the best of all on dev.
if begin 5 "sMBR"; then train_sequence smbr exp/bmmi; fi

# test_wer <dir> <file with its WER on dev>: decode the test set at the weights that dev chose.
test_wer() {
  local weights
  read -ra weights <<<"$(sed 's/^[^-]*//' "$2")"
  decode.sh --config $conf/decode.conf "${weights[@]}" "${jobs[@]}" \
    $graph data/test "$1/final.nnet" "$1/decode_test"
  echo "$(<"$1/decode_test/wer") $1/decode_test"
}

if begin 6 "decode the test set"; then
  need exp/{smbr,bmmi}/RESULTS
  plot --title="Boosted MMI, then sMBR from its best epoch" exp/bmmi exp/smbr exp/training.png
  {
    for dir in exp/bmmi exp/smbr; do echo "# $dir, on dev" && cat $dir/RESULTS && echo; done
    echo "# On test: the cross-entropy model, then the model chosen on dev"
    test_wer $ce exp/bmmi/log/wer.0.log
    test_wer exp/smbr exp/smbr/best_wer
  } >exp/RESULTS
fi
tail -n 3 exp/RESULTS
