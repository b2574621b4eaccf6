"""`experiment=distill`."""

import collections
import dataclasses
import shutil

import pytest
import soundfile
import torch

import unhiss
from unhiss.belief import share_of_input
from unhiss.diffusion.samplers import sample_heun
from unhiss.training import distilling
from unhiss.training.command import main as train


def distil(teacher, root, *keys):
    usual = "experiment=distill generate.n_samples=0 train.precision=fp32 train.validation_size=0"
    where = f"train.init_from={teacher}", f"train.root={root}"
    train([*usual.split(), *where, *keys])
    return next(root.iterdir())


@pytest.fixture(scope="module")
def student(trained, tmp_path_factory):
    return distil(trained.run(), tmp_path_factory.mktemp("student"), "train.n_iters=120")


def test_a_sampling_network_s_share_is_where_the_flow_of_a_gaussian_ends():
    variance, top, start = 0.3, 20.0, torch.linspace(-40, 40, 5, dtype=torch.float64)[None, None]
    sigmas = [*torch.logspace(1, -3, 300).mul(top / 10).tolist(), 0]

    def exact(x, sigma):
        return x * share_of_input((variance / sigma**2).log(), samples=False)

    share = share_of_input(torch.tensor(variance / top**2).log(), samples=True)
    torch.testing.assert_close(
        sample_heun(exact, start, sigmas, None), share * start, rtol=2e-3, atol=0
    )


def test_each_batch_of_pairs_is_learnt_from_equally_often_and_not_for_long():
    turns = collections.defaultdict(list)
    for turn in range(1200):
        turns[distilling.batch_at(turn)].append(turn)
    assert {len(turns[batch]) for batch in range(40, 150)} == {distilling._USES}
    assert all(x[0] == distilling._USES * batch for batch, x in turns.items())
    kept_for = distilling._USES**2 * distilling._SPACING
    assert max(x[-1] - x[0] for x in turns.values()) < kept_for


@pytest.mark.parametrize("steps", [1, 2])
def test_the_student_is_far_nearer_to_its_teacher_s_sounds_than_the_hurried_teacher_is(
    trained, student, steps, undecoded
):
    teacher, fast = (unhiss.load(x, precision="fp32") for x in (trained.run(), student))
    wanted = teacher.generate(16, steps=12)
    hurried, ours = (
        (model.generate(16, steps=steps) - wanted).square().mean() for model in (teacher, fast)
    )
    assert ours < hurried / 2


def test_a_step_is_one_network_call_also_from_an_export(student, tmp_path):
    (model := unhiss.load(student, precision="fp32")).export(tmp_path / "fast.safetensors")
    exported, calls = unhiss.load(tmp_path / "fast.safetensors", precision="fp32"), []
    exported._diffusion.backbone.register_forward_hook(lambda *_: calls.append(1))
    sound = exported.generate(label="low")
    assert len(calls) == 2
    assert torch.equal(sound, model.generate(label="low"))
    assert not torch.allclose(sound, model.generate(label="high"), atol=0.1)
    with pytest.raises(unhiss.InputError, match=r"guidance=1\.5 folded in"):
        exported.generate(guidance=3)


def test_weights_that_are_cast_once_sound_the_same_and_leave_exports_whole(student, tmp_path):
    model, plain = (unhiss.load(student, precision=x, device="cpu") for x in ("bf16", "fp32"))
    model._diffusion.backbone.register_forward_hook(lambda *_: calls.append(1))
    calls, sound = [], model.generate(2)
    assert not calls and not sound.is_inference()
    model._pipeline = dataclasses.replace(model._pipeline, in_bf16=None)
    assert torch.equal(sound, model.generate(2)) and calls
    model.export(tmp_path / "fast.safetensors")
    exported = unhiss.load(tmp_path / "fast.safetensors", precision="fp32", device="cpu")
    assert torch.equal(exported.generate(), plain.generate())


def test_it_resumes_exactly_when_its_teacher_has_gone(trained, tmp_path):
    teacher = shutil.copytree(trained.run(), tmp_path / "teacher")
    keys = "train.n_iters=16", "train.iters_per_ckpt=9"
    run = distil(teacher, tmp_path / "exp", *keys)
    whole = torch.load(last := run / "checkpoint" / "16.pkl", weights_only=True)
    shutil.rmtree(teacher)
    distil(teacher, tmp_path / "exp", *keys, "train.ckpt_iter=9")
    assert (run / "superseded").exists()
    resumed = torch.load(last, weights_only=True)
    torch.testing.assert_close(
        resumed["model_state_dict"], whole["model_state_dict"], rtol=0, atol=0
    )


def test_distilled_music_streams_in_growing_chunks_and_keeps_what_it_continues(melody, tmp_path):
    (tmp_path / "music").mkdir()
    soundfile.write(tmp_path / "music" / "tune.wav", melody(0, 30), 8000)
    keys = "model=bands_small model.width=32 model.depth=1 augment.transpose=0 train.n_iters=3"
    where = f"dataset.data_path={tmp_path / 'music'}", f"train.root={tmp_path / 'teacher'}"
    train(["experiment=folder", *keys.split(), *where, "generate.n_samples=0"])
    teacher = next((tmp_path / "teacher").iterdir())
    model = unhiss.load(distil(teacher, tmp_path / "exp", "train.n_iters=8"))
    seconds = [x.shape[-1] / 8000 for x in model.stream(seconds=30)]
    assert sum(seconds) == pytest.approx(30) and seconds[0] < 6 < max(seconds)
    start = torch.from_numpy(melody(1, 2).T).float()
    continued = model.generate(input=start, seconds=4)[0]
    assert torch.equal(continued[:, :15_000], start[:, :15_000])
    assert continued[:, 17_000:].std() > 1e-3


def test_what_cannot_be_distilled_or_tuned_is_refused(trained, student, tmp_path, refusal):
    def message(*keys):
        return refusal(train, ["train.n_iters=1", f"train.root={tmp_path}", *keys])

    assert "needs a teacher" in message("experiment=distill")
    assert "distilled already" in message("experiment=distill", f"train.init_from={student}")
    data = f"dataset.data_path={trained.data}"
    assert "Fine-tune the run" in message("experiment=folder", data, f"train.init_from={student}")
    teacher = "experiment=distill", f"train.init_from={trained.run()}"
    assert "differ in high, low" in message(*teacher, "dataset.labels=none")
    assert "folder that the teacher learnt from" in message(*teacher, "dataset.data_path=gone")
    assert "model.width was 32" in message(*teacher, "model.width=64")


def test_other_guidance_does_not_resume_and_no_fine_tuning_is_advised(trained, tmp_path, refusal):
    distil(trained.run(), tmp_path, "train.n_iters=1")
    said = refusal(lambda keys: distil(trained.run(), tmp_path, *keys), ["generate.guidance=7"])
    assert "generate.guidance was" in said and "fine-tune" not in said


def test_the_texture_error_ignores_a_shift_within_a_tile_and_counts_a_blur():
    harmonics = (torch.arange(64) % 8 == 0).float()[None, :, None].expand(1, -1, 32)
    shifted = harmonics.roll(3, 1)
    blurred = (harmonics + shifted) / 2
    assert (blurred - harmonics).square().mean() < (shifted - harmonics).square().mean()
    assert distilling.texture_error(shifted, harmonics) < 1e-9
    assert distilling.texture_error(blurred, harmonics) > 0.01


def test_the_texture_error_of_a_gain_is_the_plain_error():
    """By Parseval's theorem, as white noise has the same power at every modulation."""
    wanted = torch.randn(4, 128, 64, generator=torch.Generator().manual_seed(0))
    error = distilling.texture_error(1.5 * wanted, wanted)
    torch.testing.assert_close(error, 0.25 * wanted.square().mean((1, 2)), rtol=0.03, atol=0)
