"""Streams: in Python, and on standard output."""

import functools
import io
import itertools
import math
import os
import sys

import numpy as np
import pytest
import soundfile
import torch

import unhiss
from unhiss.inference.command import main as generate
from unhiss.inference.pipeline import Take
from unhiss.inference.streaming import side_by_side, write_stream


@pytest.fixture(scope="module")
def model(trained):
    return unhiss.load(trained.run(), precision="fp32")


@pytest.mark.parametrize(
    "asked", [{}, {"n_samples": 3, "seed": 2}, {"n_samples": 2, "seconds": 0.7, "loop": True}]
)
def test_a_stream_joins_up_to_what_generate_gives(model, asked):
    joined = torch.cat(list(model.stream(steps=2, **asked)), -1)
    assert torch.equal(joined, model.generate(steps=2, **asked))


def test_an_endless_stream_begins_as_a_long_sound_does_and_leaves_the_caller_alone(model):
    chunks = []
    torch.set_default_dtype(torch.float64)
    try:
        for chunk in itertools.islice(model.stream(seconds=math.inf, steps=2), 4):
            assert torch.is_grad_enabled() and torch.get_default_dtype() == torch.float64
            chunks.append(chunk)
    finally:
        torch.set_default_dtype(torch.float32)
    start = torch.cat(chunks, -1)
    long = model.generate(seconds=3 * start.shape[-1] / model.sampling_rate, steps=2)
    assert torch.equal(start, long[..., : start.shape[-1]])


@pytest.mark.parametrize(
    ("asked", "words"),
    [
        ({"label": "nothing"}, "no label"),
        ({"seconds": math.inf, "loop": True}, "needs an end"),
        ({"colour": 1}, "takes no `colour`"),
    ],
)
def test_a_bad_request_is_refused_before_the_first_chunk_is_asked_for(model, asked, words):
    with pytest.raises(unhiss.InputError, match=words):
        model.stream(**asked)


def test_only_a_stream_may_have_no_end(model, tmp_path):
    for make in model.generate, functools.partial(model.write, tmp_path):
        with pytest.raises(unhiss.InputError, match="without end"):
            make(seconds=math.inf)


def test_takes_whose_chunks_end_in_different_places_come_side_by_side():
    sounds = torch.randn(2, 1, 10)
    sizes = [3, 0, 7], [5, 1, 4]
    takes = [Take(0, None, iter(x.split(n, -1))) for x, n in zip(sounds, sizes, strict=True)]
    chunks = list(side_by_side(takes))
    assert [chunk.shape[-1] for chunk in chunks] == [3, 2, 1, 4]
    assert torch.equal(torch.cat(chunks, -1), sounds)


def test_a_stream_is_turned_down_for_good_where_it_would_clip():
    sound, out = torch.tensor([[0.5, 2, 0.5, -4, 0.5], [0.25, 1, 0, 0, 0]]), io.BytesIO()
    write_stream([Take(0, None, iter(sound.split(2, -1)))], 8000, out)
    heard, rate = soundfile.read(io.BytesIO(out.getvalue()))
    assert rate == 8000
    expected = [[0.5, 1, 0.25, -1, 0.125], [0.25, 0.5, 0, 0, 0]]
    np.testing.assert_allclose(heard.T, expected, atol=2**-15)


def test_standard_output_holds_the_sounds_in_turn_and_no_words(trained, model, capsysbinary):
    keys = "generate.stdout=true generate.n_samples=2 generate.steps=2 generate.precision=fp32"
    generate([f"generate.checkpoint={trained.run()}", *keys.split()])
    out, words = capsysbinary.readouterr()
    sound = torch.cat([*model.generate(2, steps=2)], -1)[0]
    sound /= sound.abs().clamp(min=1).cummax(0).values
    np.testing.assert_allclose(soundfile.read(io.BytesIO(out))[0], sound, atol=2**-14)
    assert b"Generating on" in words


def test_an_endless_stream_ends_quietly_with_its_player(trained, monkeypatch):
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer, "w") as pipe:
        monkeypatch.setattr(sys, "stdout", pipe)
        keys = "generate.stdout=true", "generate.seconds=inf", "generate.steps=1"
        generate([f"generate.checkpoint={trained.run()}", *keys])
        assert pipe.write("Python flushes this as it exits.")


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ("generate.seconds=inf", "fill the disk"),
        ("generate.stdout=true generate.format=flac16", "generate.format is for files"),
        ("generate.stdout=true generate.export=a.safetensors", "generate.stdout is for making"),
    ],
)
def test_keys_that_do_not_go_with_a_stream(trained, refusal, keys, words):
    assert words in refusal(generate, [f"generate.checkpoint={trained.run()}", *keys.split()])
