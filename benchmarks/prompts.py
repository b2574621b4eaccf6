"""Does a model of drums give what a prompt asks for?

    python benchmarks/prompts.py RUN DATA_FOLDER

The folder has the subfolders that are named in `UNSEEN`. A hit is the right drum if the real clip
nearest to it, as in `one_shots.py`, is in the right subfolder; a refused prompt counts as wrong.
Pairs share their seed. They are judged by librosa's spectral centroid, averaged over frames by
their power, and by the time until the level stays 30 dB under its peak: neither is the measure
that training uses. A language model wrote both lists of prompts, and the table of synonyms. The
reader was tuned on `TUNED`. `UNSEEN` came later, with no sight of the code; 11 are in both.
"""

import argparse
import warnings
from collections import Counter
from pathlib import Path

import librosa
import numpy as np
import torch
from one_shots import fingerprints, from_onset

import unhiss
from unhiss.conditioning import reading
from unhiss.data.decode import read_mono
from unhiss.data.files import find_files
from unhiss.data.words import words_of

TUNED = {
    "Kicks": "bass drum; kickdrum; deep thump; sub boom; a punchy kick drum; a big bass drum; "
    "bassdrum; 808 bass drum hit; kik; low end thud; foot drum",
    "Snares": "snare drum; side drum; snappy backbeat drum; snaredrum; marching drum; "
    "a crisp snare hit; snr; military drum with wires; snaring",
    "Claps": "handclap; hands clapping; applause; hand claps; clapping; "
    "someone claps their hands; handclaps; clapper",
    "Cowbells": "cow bell; metal bell; agogo; more cowbell; cow-bell hit; cattle bell; bell; "
    "a clanking bell",
    "Closed Hats": "closed hi-hat; tight hihat; shut high hat; closed hihat; hi hat closed; "
    "closed high-hat tick; closed hh; closing hi-hat",
    "Open Hats": "open hi-hat; opened hihat; loose high hat; open hihat; hi-hat, open; "
    "open high hat sizzle; open hh; openhat",
    "Cymbals": "crash; ride; splash cymbal; crash cymbal; a ride; cymbal wash; china crash; gong",
    "Toms": "tom-tom; floor drum; rack tom; tomtom; floor tom; tom drum; a tom fill hit; timpani",
    "Congas": "bongo; hand drum; latin drum; bongos; conga drum; cuban hand drum; djembe; tumba",
    "Maracas": "shaker; rattle; shakers; egg shaker; a shaken rattle; cabasa; maracca",
    "Rimshots": "rim; side stick; rim click; rim shot; cross stick; rim hit; sidestick; "
    "stick on the rim",
    "Claves": "wood block; wooden sticks; woodblock; clave sticks; wood click; rhythm sticks; "
    "two pieces of wood",
}
UNSEEN = {
    "Kicks": "deep 808 kick; boomy bass drum; punchy kick drum; long sub kick; short tight BD",
    "Snares": "snappy snare; crisp 808 snare drum; tight trap snare; bright SD hit; "
    "fat snare with body",
    "Claps": "handclap; classic 808 clap; roomy hand clap; crisp trap clap; hands clapping",
    "Cowbells": "phonk cowbell; classic 808 cow bell; Memphis phonk bell; metallic cowbell hit; "
    "more cowbell",
    "Closed Hats": "closed hi-hat; tight hihat; short ticky hat; crisp CHH; hi hat for trap rolls",
    "Open Hats": "open hi-hat; long sizzling hat; offbeat house open hat; 808 OHH; "
    "washy open hihat",
    "Cymbals": "crash; 808 crash cymbal; long splashy cymbal; metallic ride; "
    "bright crash long decay",
    "Toms": "low tom; deep floor tom; high tom-tom; mid tom for fills; punchy rack tom",
    "Congas": "high conga; latin hand drum; low tumba; warm conga hit; bongo style perc",
    "Maracas": "shaker; short crisp shaker; 808 maraca; latin rattle; bright egg shaker",
    "Rimshots": "rim; side stick; tight rim click; 808 rim shot; dry cross stick",
    "Claves": "clave hit; woodblock; latin wooden sticks; high wooden click; 808 clave ping",
}


def brightness(audio: np.ndarray, rate: int) -> float:
    levels = np.abs(librosa.stft(audio))
    centroids = librosa.feature.spectral_centroid(S=levels, sr=rate)[0]
    return float(np.average(centroids, weights=np.square(levels).sum(0)))


def duration(audio: np.ndarray, rate: int) -> float:
    levels = librosa.feature.rms(y=audio, frame_length=1024, hop_length=32)[0]
    return float(np.flatnonzero(levels > levels.max() * 10**-1.5)[-1] * 32 / rate)


def score_drums(model: unhiss.Model, data: Path, prompts: dict[str, str], count: int) -> None:
    paths, rate = find_files(data), model.sampling_rate
    length = model.generate(steps=1).shape[-1]
    real = [from_onset(torch.tensor(read_mono(data / path, rate)), length) for path in paths]
    known, tally, misses = fingerprints(torch.stack(real)), Counter[str](), []
    asked = [(kind, prompt) for kind, listed in prompts.items() for prompt in listed.split("; ")]
    for seed, (kind, prompt) in enumerate(asked):
        try:
            hits = model.generate(count, prompt=prompt, seed=seed).mean(1)
            made = fingerprints(torch.stack([from_onset(hit, length) for hit in hits]))
            heard = [paths[x].split("/")[0] for x in torch.cdist(made, known).argmin(1)]
        except unhiss.InputError:
            heard = ["refused"] * count
        is_other = not set(words_of(kind)) <= set(words_of(prompt))
        right = heard.count(kind)
        tally.update(all=count, right=right, other=count * is_other, both=right * is_other)
        misses += [f"{prompt} ({x})" for x in dict.fromkeys(heard) if x != kind]
    print(
        f"  {tally['right']} of {tally['all']} right; {tally['both']} of the {tally['other']} "
        f"whose prompt lacks the folder's name. Misses: {', '.join(misses) or 'none'}"
    )


def score_pairs(model: unhiss.Model, count: int) -> None:
    for less, more, judge in ("dark", "bright", brightness), ("short", "long", duration):
        ratios = {}
        for seed, kind in enumerate(UNSEEN):
            sounds = (model.generate(count, prompt=f"{x} {kind}", seed=seed) for x in (less, more))
            low, high = ([judge(x.mean(0).numpy(), model.sampling_rate) for x in y] for y in sounds)
            ratios[kind] = np.divide(high, low)
        every = np.concatenate(list(ratios.values()))
        each = (f"{kind} {(x > 1).sum()} ({np.median(x):.2f}x)" for kind, x in ratios.items())
        print(f"{more} over {less}: {(every > 1).sum()} of {len(every)}. {', '.join(each)}")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("run")
    parser.add_argument("data", type=Path)
    parser.add_argument("--count", type=int, default=2, help="hits for each prompt")
    parser.add_argument("--pairs", type=int, default=5, help="pairs for each drum and trait")
    parser.add_argument("--prompts", nargs="*", default=["names", "unseen"])
    parser.add_argument("--no-synonyms", action="store_true", help="leave it all to the encoder")
    arguments = parser.parse_args()

    warnings.simplefilter("ignore")
    unhiss.log.log.setLevel("WARNING")
    if arguments.no_synonyms:
        reading.SYNONYMS = ()
    model = unhiss.load(arguments.run)
    lists = {"names": {kind: kind for kind in UNSEEN}, "tuned": TUNED, "unseen": UNSEEN}
    for name in arguments.prompts:
        print(f"{name}:")
        score_drums(model, arguments.data, lists[name], arguments.count)
    if arguments.pairs:
        score_pairs(model, arguments.pairs)


if __name__ == "__main__":
    main()
