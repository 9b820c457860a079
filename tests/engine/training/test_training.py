import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import engine
from engine import examples, files
from engine.cli import train
from engine.network.model import load_model
from engine.training import loop, objective
from engine.training.muon import BatchedMuon

VERSION_1 = Path(__file__).parents[2] / "fixtures" / "version1"
SHORT_RUN = ["--set", "steps=4", "--set", "checkpoint_every=2", "--set", "warm_up=0"]


@pytest.fixture(scope="module")
def shapes(tmp_path_factory, source, target):
    directory = tmp_path_factory.mktemp("shapes")
    files.write(directory / "stand.obj", files.Mesh.from_faces(source.vertices, source.triangles))
    files.write(directory / "walk.PLY", files.Mesh.from_faces(target.vertices, target.triangles))
    leap = examples.fox("leap", 500, seed=2)  # so that two ranks can draw different pairs
    files.write(directory / "leap.ply", files.Mesh.from_faces(leap.vertices, leap.triangles))
    return directory


@pytest.fixture(scope="module")
def tuned(shapes, tmp_path_factory):
    output = tmp_path_factory.mktemp("run")
    train.main([str(shapes), "--output", str(output), *SHORT_RUN])
    return output


def load_weights(output):
    return load_model(output / "model.safetensors").state_dict()


def test_fine_tuning_leaves_a_usable_model_a_log_and_previews(tuned, source, target):
    name = "extractor.first.weight"
    assert not torch.equal(load_weights(tuned)[name], load_model().state_dict()[name])
    match = engine.match(source.shape, target.shape, "fast", tuned / "model.safetensors")
    assert examples.error(match, source, target) < 1.5
    assert b"loss/coupling" in next(tuned.glob("log/events.out.tfevents.*")).read_bytes()
    assert len(list(tuned.glob("previews/*.png"))) == 2


def test_training_leaves_floating_point_as_it_was(tuned):
    assert sys.float_info.min / 2 > 0


def test_an_interrupted_run_with_a_damaged_cache_ends_the_same(
    shapes, tuned, tmp_path, monkeypatch
):
    forward = objective.Objective.forward

    def interrupt_at_step_3(self, batch, step, rng):
        if step == 3:
            raise KeyboardInterrupt
        return forward(self, batch, step, rng)

    arguments = [str(shapes), "--output", str(tmp_path), *SHORT_RUN]
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(objective.Objective, "forward", interrupt_at_step_3)
        train.main(arguments)
    next(tmp_path.glob("cache/*")).write_bytes(b"damaged")
    train.main(arguments)
    torch.testing.assert_close(load_weights(tmp_path), load_weights(tuned), atol=0, rtol=0)


def test_a_run_resumes_only_with_its_own_shapes_and_recipe(shapes, tuned, tmp_path, capsys):
    directory = shutil.copytree(shapes, tmp_path / "moved")
    output = shutil.copytree(tuned, tmp_path / "run")
    arguments = [str(directory), "--output", str(output), *SHORT_RUN]
    (output / "model.safetensors").unlink()
    train.main(arguments)
    assert "All 4 steps were done" in capsys.readouterr().out
    with pytest.raises(SystemExit, match="differs in: learning_rate, seed"):
        train.main([*arguments, "--set", "seed=1", "--set", "learning_rate=1e-3"])
    shutil.copy(directory / "stand.obj", directory / "third.obj")
    with pytest.raises(SystemExit, match="differs in: shapes"):
        train.main(arguments)
    torch.testing.assert_close(load_weights(output), load_weights(tuned), atol=0, rtol=0)

    (directory / "third.obj").unlink()
    train.main([*arguments, "--set", "steps=5"])
    assert "step 5:" in capsys.readouterr().out


def test_a_version_1_checkpoint_resumes(tmp_path, capsys):
    shutil.copy(VERSION_1 / "checkpoint.pt", tmp_path)
    settings = ["model.width=8", "model.blocks=2", "model.features=16", "model.map_size=16"]
    settings += ["model.residual=false", "warm_up=0"]
    arguments = [str(VERSION_1 / "shapes"), "-o", str(tmp_path), "--recipe", "scratch"]
    arguments += [word for line in settings for word in ("--set", line)]
    train.main([*arguments, "--set", "steps=2"])
    stored = torch.load(VERSION_1 / "checkpoint.pt", weights_only=True)["states"][1]
    torch.testing.assert_close(load_weights(tmp_path), stored, atol=1e-6, rtol=1e-3)
    train.main([*arguments, "--set", "steps=3"])
    assert "step 3:" in capsys.readouterr().out


def test_fine_tuning_resumes_after_the_shipped_architecture_changes(shapes, tmp_path, monkeypatch):
    arguments = [str(shapes), "--output", str(tmp_path), "--set"]
    with monkeypatch.context() as patch:
        patch.setattr(loop, "DEFAULT_MODEL_PATH", VERSION_1 / "model.safetensors")
        train.main([*arguments, "steps=1"])
    train.main([*arguments, "steps=2"])
    assert load_model(tmp_path / "model.safetensors").architecture.width == 8


def test_batched_muon_steps_as_torchs_does():
    torch.manual_seed(0)
    gradients = [torch.randn(size) for size in ((8, 12), (8, 12), (12, 8))]
    results = []
    for optimizer_type in (BatchedMuon, torch.optim.Muon):
        parameters = [torch.ones_like(gradient) for gradient in gradients]
        optimizer = optimizer_type(parameters, lr=0.1, adjust_lr_fn="match_rms_adamw")
        for step in range(2):
            for parameter, gradient in zip(parameters, gradients, strict=True):
                parameter.grad = gradient.roll(step)
            optimizer.step()
        results.append(parameters)
    torch.testing.assert_close(*results, atol=5e-3, rtol=0)  # torch's own is in bfloat16


def test_training_from_scratch_lowers_the_loss(shapes, tmp_path, capsys):
    settings = [
        "steps=28",
        "checkpoint_every=7",
        "warm_up=0",
        "model.map_size=32",
        "model.blocks=2",
    ]
    options = [word for line in settings for word in ("--set", line)]
    train.main([str(shapes), "--output", str(tmp_path), "--recipe", "scratch", *options])
    lines = [line for line in capsys.readouterr().out.splitlines() if line.startswith("step")]
    totals = [sum(float(term.split()[-1]) for term in line.split(",")) for line in lines]
    assert totals[-1] < 0.7 * totals[0]


def test_two_processes_train_one_model(shapes, tuned, tmp_path):
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    local = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    command = [*torchrun, *local, "-m", "engine.train", shapes, "--output", tmp_path, *SHORT_RUN]
    subprocess.run(command, check=True, timeout=240)
    name = "extractor.first.weight"
    assert not torch.equal(load_weights(tmp_path)[name], load_weights(tuned)[name])


@pytest.mark.parametrize(
    ("file", "text", "options", "message"),
    [
        ("broken.off", "OFF\n9 9 0\n1 2", [], "broken.off"),
        ("train.txt", "stand\nabsent\n", [], "Line 2 of"),
        ("a.toml", "stepz = 1", ["--recipe", "{}/a.toml"], 'unknown key "stepz"'),
        ("a.toml", "[model]\nwidth = 'wide'", ["--recipe", "{}/a.toml"], '"width" must be a'),
        ("a.toml", "steps = 0", ["--recipe", "{}/a.toml"], "Make it positive"),
        ("run/checkpoint.pt", "text", [], "is damaged"),
    ],
)
def test_bad_input_is_named_before_training(file, text, options, message, shapes, tmp_path):
    shutil.copytree(shapes, tmp_path, dirs_exist_ok=True)
    (tmp_path / "run").mkdir()
    (tmp_path / file).write_text(text)
    options = [option.format(tmp_path) for option in options]
    with pytest.raises(SystemExit, match=message):
        train.main([str(tmp_path), "--output", str(tmp_path / "run"), *options])
    assert not (tmp_path / "run" / "model.safetensors").exists()
