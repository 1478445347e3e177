import gzip
import re
import sys

import pytest
import torch

from aalstm_cuda import backends
from examples import catchments, train, two_aspects
from examples.reviews import LONGEST_LINE, Review, read_reviews, read_vectors

from .. import simulated_card
from ..helpers import native, targets
from ..helpers.problems import TOLERANCE

TEXT = "The $T$ was crème .\nfish soup\n1\nslow $T$\nservice\n-1\n"
REVIEWS = [
    Review(["the", "fish", "soup", "was", "crème", "."], ["fish", "soup"], 2),
    Review(["slow", "service"], ["service"], 0),
]


@pytest.mark.parametrize(
    "content",
    [
        TEXT.encode(),
        TEXT.replace("\n", "\r\n").encode("utf-8-sig"),
        TEXT.replace("\n", " \n\n").encode("utf-16"),
        TEXT.replace("-1\n", "Negative").encode(),
        gzip.compress(TEXT.encode(), mtime=0),
    ],
    ids=["clean", "windows", "utf-16 with blank lines", "word label", "gzip"],
)
def test_reviews_read_however_they_were_saved(tmp_path, content):
    (tmp_path / "file").write_bytes(content)
    assert read_reviews(tmp_path / "file") == REVIEWS


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "holds no reviews"),
        (b"no marker\nsoup\n1\n", r"file:1: expected a sentence with \$T\$"),
        (b"a $T$\nsoup\n2\n", "file:3: expected -1, 0 or 1, got '2'"),
        (b"a $T$\nsoup\n", "file:1: the file ends before"),
        (TEXT.encode("cp1252"), "not UTF-8 or UTF-16"),
        (gzip.compress(TEXT.encode())[:-9], "damaged gzip"),
        (b"x" * 2 * LONGEST_LINE, "file:1: longer than"),
    ],
    ids=range(7),
)
def test_a_broken_file_is_named_with_its_line(tmp_path, content, message):
    (tmp_path / "file").write_bytes(content)
    with pytest.raises(ValueError, match=message):
        read_reviews(tmp_path / "file")


def test_vectors(tmp_path):
    path = tmp_path / "vectors"
    path.write_text("4 2\nat 1 2\nat home 3 4\nsoup 5 6\nbad 7 x\n")
    vectors = read_vectors(path, {"at", "absent"})
    assert {word: vector.tolist() for word, vector in vectors.items()} == {"at": [1, 2]}
    with pytest.raises(ValueError, match="vectors:5: expected a word and 2 finite numbers"):
        read_vectors(path, {"bad"})


@pytest.mark.slow
def test_only_the_aspect_aware_model_tells_two_aspects_apart():
    torch.use_deterministic_algorithms(False)
    scores = two_aspects.compare()
    assert scores["nn.LSTM"] == 50
    assert scores["AALSTM"] > 90


@pytest.mark.slow
def test_static_features_halve_the_error_on_new_catchments_by_either_way_in():
    errors = catchments.main(scales=[0.3], seeds=1)
    blind = errors.pop(catchments.BLIND)
    assert len(errors) == 2
    assert max(errors.values()) < blind / 2


@pytest.mark.slow
def test_one_epoch_on_real_reviews_beats_the_majority_class(data_folder):
    files = [data_folder / f"semeval14_seg/Restaurants_{n}.xml.seg" for n in ("Train", "Test_Gold")]
    assert [len(read_reviews(file)) for file in files] == [3608, 1120]
    if not (vectors := min(data_folder.glob("vectors/glove*.txt*"), default=None)):
        pytest.skip("AALSTM_DATA has no vectors/glove*.txt")
    command = [sys.executable, "-m", "examples.train", *files, "--vectors", vectors, "--epochs", 1]
    output = native.run(command, OMP_NUM_THREADS="1").stdout
    assert float(output.split()[-1].rstrip("%")) > 100 * 728 / 1120


@pytest.mark.gpu
def test_on_a_gpu_real_reviews_train_to_the_cpu_kernels_losses(data_folder, tmp_path, monkeypatch):
    targets.set_precision("tf32")  # torch's default
    lines = (data_folder / "semeval14_seg/Restaurants_Train.xml.seg").read_text().splitlines(True)
    reviews = ["".join(lines[i : i + 3]) for i in range(0, len(lines), 3)]
    if simulated_card.is_in_use:  # where a token takes a thousand times as long
        reviews = [review for review in reviews if len(review.split()) <= 8][:32]
    (tmp_path / "train").write_text("".join(reviews[:320]))
    (tmp_path / "test").write_text("".join(reviews[:4]))

    def classifier(*arguments, make=train.Classifier):
        model = make(*arguments, dropout=0)  # the devices would draw different masks
        model.output.requires_grad_(False)  # so that only the layer's gradients lower the loss
        return model

    def cross_entropy(scores, labels, loss=torch.nn.functional.cross_entropy):
        losses[scores.device.type].append((result := loss(scores, labels)).item())
        return result

    losses = {"cpu": [], "cuda": []}
    monkeypatch.setattr(train, "Classifier", classifier)
    monkeypatch.setattr(torch.nn.functional, "cross_entropy", cross_entropy)
    monkeypatch.chdir(tmp_path)
    backends.KERNELS["cuda"].algorithms_run()
    for device in losses:
        monkeypatch.setattr("sys.argv", ["", "train", "test", "--epochs=2", f"--device={device}"])
        train.main()
    assert backends.KERNELS["cuda"].algorithms_run()
    tolerance, half = TOLERANCE[torch.float16], len(losses["cpu"]) // 2  # as for any TF32
    assert sum(losses["cpu"][half:]) < (1 - 10 * tolerance) * sum(losses["cpu"][:half])
    assert losses["cuda"] == pytest.approx(losses["cpu"], rel=tolerance)


@pytest.mark.gpu
def test_the_plain_lstm_trains_on_a_gpu_too(tmp_path, monkeypatch, capsys):
    (tmp_path / "file").write_text(TEXT, "utf-8")
    files = [str(tmp_path / "file")] * 2
    monkeypatch.setattr("sys.argv", ["", *files, "--model=lstm", "--epochs=20", "--device=cuda"])
    train.main()
    assert capsys.readouterr().out.endswith("100.00%\n")


@pytest.mark.slow
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_the_demo_times_and_trains_on_a_gpu_if_there_is_one(device):
    if device == "cpu" and torch.cuda.is_available():
        pytest.skip("there is a GPU")
    dry_run = ["make", "--dry-run", "--assume-old=.venv/for-demo", f"BIN={native.SCRIPTS}", "demo"]
    chosen = re.findall(r"(bench|two_aspects) .*--device (\w+)", native.run(dry_run).stdout)
    assert chosen == [("bench", device), ("two_aspects", device)]
