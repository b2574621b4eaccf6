import csv
import io
import os
import struct

import av
import numpy as np
import pytest
import soundfile
import soxr

from unhiss.data import decode as decoding
from unhiss.data.cache import cache_folder
from unhiss.data.corpus import Corpus
from unhiss.data.decode import UnusableAudio, read_blocks
from unhiss.data.files import GENERATED_MARKER, find_files
from unhiss.data.survey import choose_channels, choose_rate, choose_segment_length, survey


def decode(path):
    blocks = list(read_blocks(path))
    return np.concatenate([block.audio for block in blocks], axis=1), blocks[0].rate


def encode_with_ffmpeg(path, codec, audio, layout="mono", tags=(), **options):
    with av.open(str(path), "w", options=options) as container:
        container.metadata.update(tags)
        stream = container.add_stream(codec, 48_000, layout=layout)
        if codec == "libmp3lame":  # A variable bit rate.
            stream.codec_context.qscale, stream.codec_context.global_quality = True, 2
        frame = av.AudioFrame.from_ndarray(audio.reshape(1, -1).astype("f4"), "flt", layout)
        frame.sample_rate, frame.pts = 48_000, 0
        container.mux([*stream.encode(frame), *stream.encode(None)])


def test_only_audio_is_found_and_link_loops_end(tmp_path):
    wanted = ["B.WAV", "a/deep/c.Flac", "a/é, [x].mp3"]
    junk = [".DS_Store", "._B.WAV", "__MACOSX/B.wav", "a/cover.jpg", "run/waveforms/1/0.wav"]
    for name in [*wanted, *junk, f"run/{GENERATED_MARKER}"]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "a" / "loop").symlink_to(tmp_path)
    (tmp_path / "a" / "aaa").symlink_to(tmp_path / "a" / "deep")
    assert find_files(tmp_path) == wanted
    assert find_files(tmp_path / "a") == ["deep/c.Flac", "é, [x].mp3"]
    (tmp_path / "a" / "deep" / "out").symlink_to(tmp_path / "__MACOSX")
    assert find_files(tmp_path / "a" / "deep") == ["c.Flac", "out/B.wav"]


def test_a_subfolder_that_may_not_be_read_is_named_and_passed_over(tmp_path, monkeypatch):
    (tmp_path / "lost+found").mkdir()
    (tmp_path / "a.wav").touch()
    scan = os.scandir

    def refuse(path):
        if "lost" in str(path):
            raise PermissionError(13, "Permission denied", path)
        return scan(path)

    monkeypatch.setattr(os, "scandir", refuse)
    with pytest.warns(match="Skipping .*lost.found"):
        assert find_files(tmp_path) == ["a.wav"]


def test_dither_is_silence(tmp_path, write_audio):
    write_audio(tmp_path / "a.wav", np.resize([0, 1, -1], 8000) / 32768)
    assert survey(tmp_path, ["a.wav"])[0].problem == "it is silent"


@pytest.mark.parametrize("name", ["a.mp3", "a.ogg"])
def test_files_that_were_joined_end_to_end_load_whole(tmp_path, write_audio, name):
    parts = [write_audio(tmp_path / name, seconds=2).read_bytes() for _ in range(3)]
    (tmp_path / name).write_bytes(b"".join(parts))
    assert decode(tmp_path / name)[0].shape[1] == pytest.approx(6 * 8000, rel=0.1)


def test_unusable_files_are_given_a_reason(tmp_path, write_audio):
    write_audio(tmp_path / "empty.wav", np.zeros(0))
    write_audio(tmp_path / "fine.ogg")
    (tmp_path / "gone.wav").symlink_to(tmp_path / "nowhere")
    write_audio(tmp_path / "nan.wav", np.array([0.1, np.nan]), subtype="FLOAT")
    write_audio(tmp_path / "silent.flac", np.zeros(99))
    (tmp_path / "text.mp3").write_text("not audio")
    problems = [clip.problem for clip in survey(tmp_path, find_files(tmp_path))]
    for problem, word in zip(
        problems, ["empty", "", "cannot be read", "NaN", "silent", "decoded"], strict=True
    ):
        assert word in problem and bool(word) == bool(problem)


def test_only_changed_files_are_read_again(tmp_path, write_audio, monkeypatch):
    write_audio(tmp_path / "a.wav")
    write_audio(tmp_path / "b.wav")
    Corpus(tmp_path, survey(tmp_path, ["a.wav", "b.wav"]), 8000, 1)
    write_audio(tmp_path / "b.wav", np.resize([0.25, -0.25], 50))
    read, blocks = [], decoding._blocks_from_either
    monkeypatch.setattr(
        decoding, "_blocks_from_either", lambda path: read.append(path.name) or blocks(path)
    )
    corpus = Corpus(tmp_path, survey(tmp_path, ["a.wav", "b.wav"]), 8000, 1)
    assert read == ["b.wav"] * 2  # Once to describe it, and once to convert it.
    assert np.array_equal(corpus.read(0, 0, 2000) / 32768, decode(tmp_path / "a.wav")[0])
    assert len(list(cache_folder(tmp_path).glob("*.rows"))) == 1
    assert corpus.read(1, -1, 52)[0].tolist() == [0, *[8192, -8192] * 25, 0]


def test_the_format_follows_most_of_the_files(tmp_path, write_audio):
    noise = np.random.default_rng(0).uniform(-0.5, 0.5, (96_000, 2))
    write_audio(tmp_path / "a.wav", noise[:4000, 0], 8000)
    write_audio(tmp_path / "b.flac", noise[:22_050], 44_100)
    write_audio(
        tmp_path / "c.aiff", np.pad(noise[:22_050, [0, 0]], [(9000, 50_000), (0, 0)]), 44_100
    )
    write_audio(tmp_path / "d.wav", noise, 96_000)
    write_audio(tmp_path / "e.wav", np.tile(noise[:, 0], 2), 8000)
    a, b, twin_channels, d, long = survey(tmp_path, find_files(tmp_path))
    assert (choose_rate([a, b, d]), choose_rate([a, d, d])) == (44_100, 48_000)
    assert (choose_channels([a, b, d]), choose_channels([a, b, twin_channels])) == (2, 1)
    assert choose_segment_length([a, b, twin_channels], 8000) == 4096  # Silence does not count.
    assert choose_segment_length([long], 8000) == 24_064


def test_mixed_rates_and_channels_give_the_same_sound(tmp_path, write_audio):
    for rate, channels, suffix in (8000, 1, "wav"), (44_100, 2, "flac"), (22_050, 6, "wav"):
        tone = 0.5 * np.sin(2 * np.pi * 440 * np.arange(rate) / rate)
        write_audio(tmp_path / f"{rate}.{suffix}", np.tile(tone[:, None], channels), rate)
    corpus = Corpus(tmp_path, survey(tmp_path, find_files(tmp_path)), 16_000, 2)
    expected = 0.5 * np.sin(2 * np.pi * 440 * np.arange(1000, 2000) / 16_000)
    for clip in range(3):
        np.testing.assert_allclose(corpus.read(clip, 1000, 1000), [expected] * 2, atol=1e-3)


def test_real_files_decode_to_their_known_values(shared_data):
    folder = shared_data / "formats"
    rows = list(csv.DictReader((folder / "expected.tsv").read_text().splitlines(), delimiter="\t"))
    assert find_files(folder) == sorted(row["path"] for row in rows)
    for row in rows:
        if row["decoder"] == "reject" or row["frames"] == "0":
            with pytest.raises(UnusableAudio):
                decode(folder / row["path"])
            continue
        audio, rate = decode(folder / row["path"])
        slack = 0.05 if row["lossy"] == "yes" else 1e-4
        assert (rate, len(audio)) == (int(row["sample_rate"]), int(row["channels"])), row
        assert audio.shape[1] == pytest.approx(int(row["frames"]), rel=slack), row
        assert np.sqrt(np.mean(audio**2)) == pytest.approx(float(row["rms"]), rel=slack), row


NOISE = np.random.default_rng(0).uniform(-0.3, 0.3, 4 * 48_000)


@pytest.mark.parametrize(
    "name", ["a.WAV", "a.rf64", "a.Aiff", "a.au", "a.flac", "a.MP3", "a.ogg", "a.opus", "a.M4A"]
)
def test_each_format_loads_whole_and_is_noticed_when_truncated(tmp_path, write_audio, name):
    path = tmp_path / name
    if name == "a.M4A":
        encode_with_ffmpeg(path, "aac", NOISE, movflags="faststart")
    else:
        options = {"format": "OGG", "subtype": "OPUS"} if name == "a.opus" else {}
        write_audio(path, NOISE, 48_000, **options)
    (clip,) = survey(tmp_path, find_files(tmp_path))
    assert not clip.problem and clip.samples == pytest.approx(len(NOISE), abs=2048)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    assert "truncated" in survey(tmp_path, [name])[0].problem


@pytest.mark.parametrize(
    ("name", "options", "states_its_end"),
    [
        ("a.m4a", {}, True),
        ("a.m4a", {"use_editlist": "0"}, True),
        ("a.mp4", {"movflags": "frag_keyframe+empty_moov"}, True),
        ("a.aac", {}, False),
    ],
)
@pytest.mark.parametrize("block", [1000, 1 << 18])
def test_aac_loses_its_delay_and_padding(
    tmp_path, monkeypatch, name, options, states_its_end, block
):
    monkeypatch.setattr(decoding, "_BLOCK", block)
    encode_with_ffmpeg(tmp_path / name, "aac", np.eye(1, 30_007, 3000)[0] / 2, **options)
    audio, _ = decode(tmp_path / name)
    assert audio.argmax() == 3000
    assert audio.shape[1] == (30_007 if states_its_end else 30 * 1024)


def test_apples_tag_gives_the_length_of_an_m4a(tmp_path):
    tags = {"iTunSMPB": f" 00000000 00000400 00000200 {9728:016X} 00000000"}
    encode_with_ffmpeg(
        tmp_path / "a.m4a", "aac", NOISE[:10_240], tags=tags, movflags="use_metadata_tags"
    )
    assert decode(tmp_path / "a.m4a")[0].shape == (1, 9728)


@pytest.mark.parametrize(("layout", "count"), [("3.0", 3), ("5.1", 6), ("7.1", 8)])
def test_surround_opus_has_its_channels_in_the_order_of_wav(tmp_path, layout, count):
    hertz = 40 + 10 * np.arange(count)
    tones = 0.2 * np.sin(2 * np.pi * np.arange(9600)[:, None] * hertz / 48_000)
    encode_with_ffmpeg(tmp_path / "a.opus", "libopus", tones, layout)
    found = 5 * np.abs(np.fft.rfft(decode(tmp_path / "a.opus")[0])).argmax(1)
    assert found.tolist() == hertz.tolist()


def test_vorbis_inside_wav_loads_or_is_named(tmp_path):
    def wrap(stream):
        form = struct.pack("<4sIHHIIHH", b"fmt ", 16, 0x674F, 1, 8000, 4000, 1, 16)
        body = b"WAVE" + form + struct.pack("<4sI", b"data", len(stream)) + stream
        (tmp_path / "a.wav").write_bytes(struct.pack("<4sI", b"RIFF", len(body)) + body)
        return tmp_path / "a.wav"

    soundfile.write(ogg := io.BytesIO(), NOISE[:5000], 8000, format="OGG")
    expected = soundfile.read(io.BytesIO(ogg.getvalue()))[0]
    np.testing.assert_allclose(decode(wrap(ogg.getvalue()))[0][0], expected, atol=1e-4)
    with pytest.raises(UnusableAudio, match="Vorbis inside WAV"):
        decode(wrap(bytes(500)))


def test_headers_that_misstate_the_length_lose_nothing(tmp_path, write_audio):
    whole = write_audio(tmp_path / "a.wav", NOISE).read_bytes()
    for name, size in ("zero.wav", bytes(4)), ("open.wav", b"\xff" * 4):  # As recorders leave it.
        (tmp_path / name).write_bytes(whole[:4] + size + whole[8:40] + size + whole[44:])
    loud_start = NOISE * (np.arange(len(NOISE)) < 9000)
    encode_with_ffmpeg(tmp_path / "vbr.mp3", "libmp3lame", loud_start, write_xing="0")
    for clip in survey(tmp_path, find_files(tmp_path)):
        assert not clip.problem and clip.samples == pytest.approx(len(NOISE), abs=2400), clip


def test_a_long_recording_that_was_cut_off_is_named_and_used(project, write_audio, capsys):
    path = write_audio(project.data / "low" / "take.wav", np.tile(NOISE, 2))
    path.write_bytes(path.read_bytes()[: 44 + 2 * 8000 * 40])
    project.train("train.n_iters=1")
    assert "take.wav is truncated: using its 40 s" in capsys.readouterr().out


def test_resampling_in_blocks_equals_resampling_at_once(tmp_path, write_audio, monkeypatch):
    monkeypatch.setattr(decoding, "_BLOCK", 1000)
    path = write_audio(tmp_path / "a.wav", NOISE[:9999], 44_100, subtype="FLOAT")
    expected = soxr.resample(NOISE[:9999], 44_100, 16_000)
    np.testing.assert_allclose(decoding.read_mono(path, 16_000), expected, atol=1e-5)


def test_the_real_files_train(project, shared_data, capsys):
    project.train(f"dataset.data_path={shared_data}/formats", "train.n_iters=2")
    assert "Saved step 2" in capsys.readouterr().out
