#!/usr/bin/env bash
# Remake the embedded data set: synthesise noisy connected digits, train a GMM system and then
# an nnet2 p-norm net on them, and write alignments, lattices and sMBR examples.
#
# Needs Kaldi's binaries, espeak-ng, flite, sox and a python3 with NumPy on PATH.
set -euo pipefail
export LC_ALL=C OPENBLAS_NUM_THREADS=1

if (($# < 1 || $# > 2)) || [[ $1 == -* ]]; then
  echo "Usage: $0 <work-dir> [<data-dir>]   (<data-dir> defaults to the recipe's data/)" >&2
  exit 1
fi
for program in gmm-est nnet-train-simple fstcompile espeak-ng flite sox python3; do
  command -v $program >/dev/null || { echo "$0: $program is not on PATH" >&2; exit 1; }
done

here=$(dirname "$(realpath "$0")")
data=$(realpath -m "${2:-$here/../data}")
mkdir -p "$1"
cd "$1"

# The GMM and the net learn from "base", which is not embedded and has less noise. That leaves
# errors systematic enough for a few minutes of "train" to correct in a way that "test" confirms.
declare -A num_utterances=([base]=600 [train]=260 [test]=140)
declare -A min_snr=([base]=10 [train]=0 [test]=0)
declare -A max_snr=([base]=25 [train]=8 [test]=8)
num_leaves=120
context=4
num_epochs=4
lattice_beam=5.3
graph_scales=(--transition-scale=1.0 --self-loop-scale=0.1)
gmm_feats="ark:add-deltas ark:base/feats.ark ark:- |"

# Word, then its phones. No entry begins another, so the graphs need no disambiguation symbols.
lexicon="eight ey t
five f ay v
four f ao r
nine n ay n
oh ow
one w ah n
seven s eh v ah n
six s ih k s
three th r iy
two t uw
zero z ih r ow"

make_features() {
  local set
  for set in base train test; do
    python3 "$here/synthesise.py" --min-snr="${min_snr[$set]}" --max-snr="${max_snr[$set]}" \
      $set "${num_utterances[$set]}" $set
    compute-mfcc-feats --sample-frequency=8000 --use-energy=false --dither=0 \
      scp:$set/wav.scp ark:$set/raw.ark
    compute-cmvn-stats ark:$set/raw.ark ark:$set/cmvn.ark
    apply-cmvn --norm-vars=true ark:$set/cmvn.ark ark:$set/raw.ark ark:- |
      copy-feats --compress=true ark:- ark:$set/feats.ark
  done
}

# hmm <phone ids>: a topology entry of three left-to-right states.
hmm() {
  local state
  printf '<TopologyEntry>\n<ForPhones>\n%s\n</ForPhones>\n' "$1"
  for state in 0 1 2; do
    echo "<State> $state <PdfClass> $state" \
      "<Transition> $state 0.7 <Transition> $((state + 1)) 0.3 </State>"
  done
  printf '<State> 3 </State>\n</TopologyEntry>\n'
}

make_language() {
  local set
  { echo "<eps>"; cut -d' ' -f1 <<<"$lexicon"; } | awk '{print $1, NR - 1}' >words.txt
  { printf '<eps>\nsil\n'; cut -d' ' -f2- <<<"$lexicon" | tr ' ' '\n' | sort -u; } |
    awk '{print $1, NR - 1}' >phones.txt
  echo 1 >silence.csl
  awk '$2 > 0 {print $2}' phones.txt >phones.int
  { echo "<Topology>"; hmm "$(paste -sd' ' phones.int)"; echo "</Topology>"; } >topo

  # State 0 is the start and follows each word; an optional silence leads to 1, where words begin.
  awk -v cost=0.693 '
    BEGIN { print 0, 1, "<eps> <eps>", cost; print 0, 1, "sil <eps>", cost; last = 1 }
    {
      from = 1
      for (i = 2; i <= NF; i++) {
        to = i == NF ? 0 : ++last
        print from, to, $i, (i == 2 ? $1 : "<eps>")
        from = to
      }
    }
    END { print 1 }' <<<"$lexicon" |
    fstcompile --isymbols=phones.txt --osymbols=words.txt | fstrmepsilon |
    fstarcsort --sort_type=olabel >L.fst

  # Any word, or the end, is equally likely at every point.
  awk -v n="$(wc -l <words.txt)" '$2 > 0 {print 0, 0, $2, $2, log(n)} END {print 0, log(n)}' \
    words.txt | fstcompile >G.fst

  for set in base train test; do
    awk 'NR == FNR {id[$1] = $2; next} {for (i = 2; i <= NF; i++) $i = id[$i]; print}' \
      words.txt $set/text >$set/text.int
  done
}

# refine_gmm <passes> <Gaussians>: Viterbi-train gmm.mdl from base/ali.ark, growing it on the way.
refine_gmm() {
  local pass
  for ((pass = 1; pass <= $1; pass++)); do
    gmm-acc-stats-ali gmm.mdl "$gmm_feats" ark:base/ali.ark gmm.acc
    gmm-est --mix-up=$(($2 * pass / $1)) gmm.mdl gmm.acc gmm.mdl
    gmm-align-compiled "${graph_scales[@]}" --acoustic-scale=0.1 --beam=20 --retry-beam=100 \
      gmm.mdl ark:base/fsts.ark "$gmm_feats" ark:base/ali.ark
  done
}

train_monophones() {
  gmm-init-mono --train-feats="$gmm_feats" topo 39 gmm.mdl tree
  compile-train-graphs tree gmm.mdl L.fst ark:base/text.int ark:base/fsts.ark
  align-equal-compiled ark:base/fsts.ark "$gmm_feats" ark:base/ali.ark
  refine_gmm 12 200
}

train_triphones() {
  mv gmm.mdl mono.mdl
  mv base/ali.ark mono.ali
  acc-tree-stats --ci-phones=1 mono.mdl "$gmm_feats" ark:mono.ali tree.acc
  cluster-phones tree.acc phones.int questions.int
  compile-questions topo questions.int questions.qst
  sed 's/^/shared split /' phones.int >roots.int
  build-tree --max-leaves=$num_leaves tree.acc roots.int questions.qst topo tree
  gmm-init-model tree tree.acc topo gmm.mdl
  convert-ali mono.mdl gmm.mdl tree ark:mono.ali ark:base/ali.ark
  compile-train-graphs tree gmm.mdl L.fst ark:base/text.int ark:base/fsts.ark
  refine_gmm 5 500
  compile-graph "${graph_scales[@]}" tree gmm.mdl L.fst G.fst HCLG.fst
}

train_net() {
  local epoch rate num_pdfs spliced=$((13 * (2 * context + 1)))
  local window=("--left-context=$context" "--right-context=$context")
  local affine="AffineComponentPreconditionedOnline alpha=4.0 num-samples-history=2000"
  affine+=" update-period=4 rank-in=20 rank-out=40 max-change-per-sample=0.075"
  num_pdfs=$(tree-info tree | awk '$1 == "num-pdfs" {print $2}')

  ali-to-post ark:base/ali.ark ark:base/post.ark
  splice-feats "${window[@]}" ark:base/feats.ark ark:- |
    acc-lda gmm.mdl ark:- ark:base/post.ark lda.acc
  nnet-get-feature-transform lda.mat lda.acc
  cat >nnet.config <<END
SpliceComponent input-dim=13 left-context=$context right-context=$context
FixedAffineComponent matrix=lda.mat
$affine input-dim=$spliced output-dim=200 param-stddev=0.1 bias-stddev=0.5
PnormComponent input-dim=200 output-dim=50 p=2
NormalizeComponent dim=50
$affine input-dim=50 output-dim=200 param-stddev=0.14 bias-stddev=0.5
PnormComponent input-dim=200 output-dim=50 p=2
NormalizeComponent dim=50
$affine input-dim=50 output-dim=$num_pdfs param-stddev=0 bias-stddev=0
SoftmaxComponent dim=$num_pdfs
END
  nnet-init --srand=1 nnet.config - | nnet-am-init gmm.mdl - 0.mdl

  post-to-pdf-post gmm.mdl ark:base/post.ark ark:- |
    nnet-get-egs "${window[@]}" ark:base/feats.ark ark,s,cs:- ark:base/egs.ark
  for ((epoch = 1; epoch <= num_epochs; epoch++)); do
    # From 0.01 down to 0.002, geometrically.
    rate=$(awk "BEGIN {print 0.01 * 0.2 ^ (($epoch - 1) / ($num_epochs - 1))}")
    nnet-shuffle-egs --srand=$epoch ark:base/egs.ark ark:- |
      nnet-train-simple --minibatch-size=128 \
        "nnet-am-copy --learning-rate=$rate $((epoch - 1)).mdl - |" ark:- $epoch.mdl
  done
  post-to-tacc --per-pdf=true --binary=false gmm.mdl ark:base/post.ark pdf.counts
  nnet-adjust-priors $num_epochs.mdl pdf.counts final.mdl
}

make_examples() {
  local set
  for set in train test; do
    compile-train-graphs tree final.mdl L.fst ark:$set/text.int ark:- |
      nnet-align-compiled "${graph_scales[@]}" --acoustic-scale=0.1 --beam=30 --retry-beam=100 \
        final.mdl ark:- ark:$set/feats.ark ark:$set/ali.ark
    nnet-latgen-faster --acoustic-scale=0.1 --beam=15 --lattice-beam=$lattice_beam \
      final.mdl HCLG.fst ark:$set/feats.ark ark:$set/lat.ark ark,t:$set/hyp.int
    nnet-get-egs-discriminative --criterion=smbr \
      final.mdl ark:$set/feats.ark ark,s,cs:$set/ali.ark ark,s,cs:$set/lat.ark ark:- |
      nnet-shuffle-egs-discriminative --srand=1 ark:- ark:$set/degs.ark
  done
}

copy_results() {
  local set table
  mkdir -p "$data"/{train,test}
  cp final.mdl tree topo HCLG.fst words.txt phones.txt silence.csl pdf.counts "$data"
  for set in train test; do
    cp $set/{feats.ark,text,utt2spk} "$data/$set"
    for table in ali lat degs; do
      gzip -9 --no-name <$set/$table.ark >"$data/$set/$table.ark.gz"
    done
  done
}

mkdir -p log
trap '(($? == 0)) || echo "$0: failed; see $PWD/log/$step.log" >&3' EXIT
exec 3>&2
for step in make_features make_language train_monophones train_triphones train_net \
  make_examples copy_results; do
  echo "$step"
  $step 2>log/$step.log
done
compute-wer --print-args=false --text ark:test/text.int ark:test/hyp.int
