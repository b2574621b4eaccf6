"""Inputs with an offset, an inverted channel or a wrong scale."""

import numpy as np
import pytest
import soundfile
import torch

import unhiss
from unhiss.editing.stereo import StereoImage
from unhiss.evaluation.traits import Traits

TIME = torch.arange(4000) / 8000
TONE = 0.02 * torch.sin(2 * torch.pi * 310 * TIME)[None] * torch.exp(-24 * TIME)


@pytest.fixture(scope="module")
def model(trained):
    return unhiss.load(trained.run(), device="cpu", precision="fp32")


def test_an_offset_does_not_set_a_variations_level(model):
    plain, shifted = (model.generate(input=TONE + offset) for offset in (0, 0.05))
    assert (shifted - plain).norm() < 0.02 * plain.norm()


def test_a_repair_keeps_the_offset_of_the_audio_around_it(model):
    plain, shifted = (model.generate(input=TONE + x, inpaint=[(0.05, 0.1)]) for x in (0, 0.05))
    assert torch.equal(shifted[0, :, 2000:], TONE[:, 2000:] + 0.05)
    assert (shifted - 0.05 - plain).norm() < 0.02 * plain.norm()


def test_floats_on_the_scale_of_integers_are_named_and_scaled_down(
    model, trained, tmp_path, capsys
):
    expected = model.generate(input=TONE)
    with pytest.warns(match="input holds floats on the scale of 16-bit"):
        assert torch.equal(model.generate(input=TONE * 32768), expected)
    soundfile.write(tmp_path / "a.wav", TONE[0] * 32768, 8000, "FLOAT")
    keys = f"generate.input={tmp_path}/a.wav", f"generate.output_dir={tmp_path}/out"
    trained.generate(*keys)
    assert "a.wav holds floats" in capsys.readouterr().err
    written = soundfile.read(next((tmp_path / "out").rglob("*.wav")))[0]
    assert written.std() == pytest.approx(float(expected.std()), rel=0.3)


def test_a_huge_input_is_refused(model):
    with pytest.raises(unhiss.InputError, match="full scale is 1"):
        model.generate(input=TONE * 1e30)


def test_a_rate_may_be_any_whole_number(model):
    expected = model.generate(input=TONE, input_rate=11_025)
    for rate in 11_025.0, np.float32(11_025):
        assert torch.equal(model.generate(input=TONE, input_rate=rate), expected)
    for rate in 11_025.5, float("nan"), "8000":
        with pytest.raises(unhiss.InputError, match="whole number"):
            model.generate(input=TONE, input_rate=rate)


def test_narrowing_an_inverted_sound_does_not_cancel_it():
    centred = TONE.expand(2, -1)
    placed = StereoImage(centred).placed(torch.cat([TONE, -TONE])[None], centred[None])
    torch.testing.assert_close(placed[0], centred)


def test_scores_hear_inverted_stereo(melody):
    left = torch.tensor(melody(0, 2)[:, 0], dtype=torch.float32)
    plain, inverted = (Traits.of(torch.stack([left, x])[None], 8000) for x in (left, -left))
    torch.testing.assert_close(inverted.peaks, plain.peaks)


def test_a_label_may_be_spelled_as_training_would_have_merged_it(model):
    assert torch.equal(model.generate(label="LOW."), model.generate(label="low"))


def test_what_is_no_path_is_refused(model):
    for call in unhiss.load, model.export:
        with pytest.raises(unhiss.InputError, match="None is not a path"):
            call(None)
