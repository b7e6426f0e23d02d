"""The recipes, run as a user runs them, with no Kaldi program unless a test adds one."""

import gzip
import io
import re
import shlex
import shutil
import tarfile
import wave

import numpy as np
import pytest
from support import DIGITS, ROOT, Shell

EGS = ROOT / "egs"
DIGITS_RECIPE, FSDD, KALDI_EXP = (
    shlex.quote(str(EGS / name / "s5/run.sh")) for name in ("digits", "fsdd", "kaldi_exp")
)


@pytest.fixture
def shell(tmp_path):
    """A shell without our commands on PATH: each recipe must find them itself."""
    return Shell(tmp_path)


def epochs(text):
    """Return the rows of a table of epochs."""
    return [line.split() for line in text.splitlines() if re.match(r" +\d+ ", line)]


def test_shellcheck_passes():
    scripts = shlex.join(str(path.relative_to(ROOT)) for path in EGS.rglob("*.sh"))
    assert Shell(ROOT)(f"shellcheck -x {scripts}").text == ""


def test_embedded_recipe_lowers_the_wer_as_kaldi_does(shell, tmp_path):
    output = shell(f"{DIGITS_RECIPE} --work 'my (first) run'").text
    objectives = [float(row[2]) for row in epochs(output)]
    assert len(objectives) == 5 and objectives == sorted(objectives)
    assert objectives[-1] == pytest.approx(0.8291, abs=0.003)
    before, after = (float(line.split()[1]) for line in output.splitlines()[-2:])
    assert (before, after) == pytest.approx((13.46, 8.79), abs=0.5)
    assert f"objective {objectives[-1]:.4f} after 4 epochs" in output
    assert "Installing" not in output
    assert (tmp_path / "my (first) run/exp/training.png").read_bytes().startswith(b"\x89PNG")


@pytest.fixture
def experiment(ours, tmp_path):
    """The first utterances of the embedded set, laid out as Kaldi's nnet2 recipes leave them."""
    for folder in "my data", "lang/phones", "nnet", "ali", "lats":
        (tmp_path / folder).mkdir(parents=True)
    shutil.copy(DIGITS / "silence.csl", tmp_path / "lang/phones")
    shutil.copy(DIGITS / "final.mdl", tmp_path / "nnet")
    (tmp_path / "nnet/cmvn_opts").write_text("--norm-vars=true\n")
    shutil.copy(DIGITS / "train/lat.ark.gz", tmp_path / "lats/lat.1.gz")
    alignments = gzip.decompress((DIGITS / "train/ali.ark.gz").read_bytes())
    key = (DIGITS / "train/text").read_bytes().splitlines()[30].split()[0]
    cut = alignments.index(key + b" ")
    for job, part in enumerate([alignments[:cut], alignments[cut:]], 1):
        (tmp_path / f"ali/ali.{job}.gz").write_bytes(gzip.compress(part))
    # The stored features are shifted and scaled, so that the model needs the CMVN.
    ours(
        'python3 -c \'print("[", *[50] * 13, 1); print(*[2600] * 13, "0 ]")\' |'
        "apply-cmvn --reverse=true --norm-vars=true - ark:$D/train/feats.ark ark,scp:raw,all.scp;"
        "head -n 100 all.scp >'my data/feats.scp'; cp $D/train/text 'my data';"
        "awk '{print $1, $1}' all.scp >'my data/utt2spk';"
        "compute-cmvn-stats scp:all.scp 'ark,scp:cmvn,my data/cmvn.scp'"
    )
    return "'my data' lang nnet ali lats 'new exp'"


def test_experiment_recipe_keeps_the_best_epoch(shell, experiment, tmp_path):
    run, out = f"{KALDI_EXP} --num-threads 1 --num-epochs 2", tmp_path / "new exp"
    result = shell(f"{run} --learning-rate 0.0001 {experiment}")
    assert result.log == ""
    rows = epochs(result.text)
    best = max(rows, key=lambda row: float(row[2]))
    assert best[0] != "0" and float(rows[0][2]) > 0.7
    assert (out / "final.mdl").read_bytes() == (out / f"{best[0]}.mdl").read_bytes()
    assert rows == epochs((out / "RESULTS").read_text()) and (out / "cmvn_opts").exists()
    train, held = (
        (out / name / "feats.scp").read_text().split("\n") for name in ("train", "heldout")
    )
    train, held = ({line.split()[0] for line in lines if line} for lines in (train, held))
    assert (len(train), len(held), train & held) == (80, 20, set())

    # A rate that wrecks the model leaves the user with the one that they began with.
    wrecked = shell(f"{run} --stage 2 --num-epochs=1 --learning-rate 0.02 --graph $D {experiment}")
    assert "lower --learning-rate" in wrecked.log
    assert (out / "final.mdl").read_bytes() == (DIGITS / "final.mdl").read_bytes()
    assert not (out / "2.mdl").exists()


def test_experiment_recipe_refuses_what_it_cannot_do(shell, experiment, tmp_path):
    for arguments, cause in [
        ("'my data' lang nnet ali lats nnet", "is an input"),
        ("'my data' lang nnet ali lang out", "lat.1.gz"),
        (f"--nj many {experiment}", "--nj"),
        (f"--learn-rate 1 {experiment}", "--learn-rate"),
        (f"--cmd no_such.pl {experiment}", "no_such.pl"),
    ]:
        result = shell.run(f"{KALDI_EXP} {arguments}")
        assert result.status == 1 and cause in result.log


def write_tones(path):
    """Write an archive laid out like FSDD's, in which each digit is a glide of its own."""
    random = np.random.default_rng(0)
    with tarfile.open(path, "w:gz") as archive:
        for digit in range(10):
            for take in 0, 10, *range(20, 28):
                time = np.arange(random.integers(2000, 3000)) / 8000
                samples = 3000 * np.sin(2 * np.pi * (300 + 300 * digit + 400 * time) * time)
                with wave.open(data := io.BytesIO(), "wb") as file:
                    file.setparams((1, 2, 8000, 0, "NONE", ""))
                    file.writeframes(samples.astype("<i2"))
                member = tarfile.TarInfo(f"fsdd-1/recordings/{digit}_tone_{take}.wav")
                member.size = data.tell()
                archive.addfile(member, io.BytesIO(data.getvalue()))


@pytest.fixture(scope="module")
def fsdd(tmp_path_factory):
    """The work folder and the output of a short run, which downloads from a file."""
    folder = tmp_path_factory.mktemp("fsdd")
    write_tones(folder / "tones.tar.gz")
    shutil.copytree(ROOT / "conf/fsdd", folder / "conf")
    for name in "smbr", "bmmi":
        with (folder / f"conf/{name}.conf").open("a") as file:
            file.write("--num-epochs=1 # a typed line\r\n")
    (folder / "conf/cross_entropy.conf").write_text("--learn-rates=.001 .001 .001 .001 .001")
    url = (folder / "tones.tar.gz").as_uri()
    return folder, Shell(folder)(f"{FSDD} --nj 1 --work . --conf conf --url {url}").text


def test_fsdd_recipe_goes_from_a_download_to_a_wer(fsdd):
    folder, output = fsdd
    assert (folder / "downloads/fsdd.tar.gz").exists()
    lines = output.splitlines()[-2:]
    assert all(re.match(r"%WER \S+ \[ \d+ / 30,", line) for line in lines)
    assert "exp/ce/" in lines[0] and float(lines[1].split()[1]) < 50
    assert (folder / "exp/RESULTS").read_text().splitlines()[-2:] == lines


def test_kaldi_reads_what_the_fsdd_recipe_writes(fsdd, kaldi_bin):
    kaldi = Shell(fsdd[0], kaldi_bin)
    kaldi(
        'for net in exp/*/*.nnet; do nnet-info "$net"; done;'
        'for ali in $(find exp -name "ali.*.gz"); do'
        '  ali-to-phones exp/ce/final.mdl "ark:gunzip -c $ali |" ark:/dev/null; done;'
        'for lat in $(find exp -name "lat.*.gz"); do'
        '  lattice-to-phone-lattice exp/ce/final.mdl "ark:gunzip -c $lat |" ark:/dev/null; done'
    )
    decoded = kaldi(
        "nnet-forward --feature-transform=exp/ce/final.feature_transform --no-softmax=true"
        " --class-frame-counts=exp/ce/ali_train_pdf.counts exp/ce/final.nnet"
        " scp:data/test/feats.scp ark:- |"
        "latgen-faster-mapped exp/ce/final.mdl exp/graph/HCLG.fst ark:- ark:- | cat >kaldi.lat"
    )
    ours = (fsdd[0] / "exp/ce/decode_test/log/decode.1.log").read_text()
    pair = (float(re.search(r"Overall log-like.* is (\S+)", log)[1]) for log in (ours, decoded.log))
    assert next(pair) == pytest.approx(next(pair), abs=1e-3)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ("sed -i '1s/$/ eleven/' data/train/text", "'eleven' (utterance tone-train0000)"),
        ("rm data/train/wav/tone-train0003.wav", "tone-train0003.wav"),
        (
            # The header's rate, at byte 24, becomes 16000.
            r"printf '\200\76' | dd bs=1 seek=24 conv=notrunc of=data/train/wav/tone-train0002.wav",
            "tone-train0002 is sampled at 16000 Hz",
        ),
    ],
)
def test_a_failed_stage_names_the_cause_and_its_log(fsdd, shell, tmp_path, change, cause):
    shutil.copytree(fsdd[0] / "data", tmp_path / "data")
    result = shell.run(f"{change}; {FSDD} --work . --stage 1")
    assert result.status == 1 and cause in result.log and "Stage 2" not in result.text
    assert cause in shell(f"cat {result.log.split()[-1]}").text


def test_preparation_keeps_a_users_data_and_no_broken_download(shell, tmp_path):
    (tmp_path / "page.html").write_text("Not found")
    result = shell.run(f"{FSDD} --work . --url {(tmp_path / 'page.html').as_uri()}")
    assert "not a whole tar archive" in result.log and not list(tmp_path.rglob("fsdd.tar.gz"))
    result = shell.run(
        f"mkdir -p data/dev; echo mine >data/dev/text; {FSDD} --work . --url file:none"
    )
    assert "--stage 1" in result.log and (tmp_path / "data/dev/text").read_text() == "mine\n"
