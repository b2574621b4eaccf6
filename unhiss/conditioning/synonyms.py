"""Producers' words, which a general sentence encoder gets wrong.

It takes a bass drum for a snare, and `dull` for `bright`, as opposites occur in like sentences.
"""

from unhiss.data.words import words_of


def _rows(*lines: str) -> tuple[tuple[tuple[str, ...], ...], ...]:
    return tuple(tuple(tuple(words_of(name)) for name in line.split(", ")) for line in lines)


# A name that a model does not know stands for the first in its row that it does.
SYNONYMS = _rows(
    "kick, bass drum, bd, kik, kck",
    "snare, sd, sn, snr, side drum",
    "clap, hand clap, cp, clp",
    "closed hat, ch, chh",
    "open hat, oh, ohh",
    "hat, hh",
    "cymbal, cy, cym, crash, ride, splash, china",
    "tom, floor tom, rack tom",
    "conga, bongo, hand drum",
    "shaker, maraca, rattle",
    "rimshot, rim, rs, side stick, cross stick",
    "clave, wood block",
    "cowbell, cb, agogo",
    "tambourine, tamb",
    "percussion, perc",
    "vocal, voice, vox",
    "guitar, gtr, guit",
    "synth, synthesizer, synthesiser",
    "effect, fx, sfx",
    "ambience, ambient, ambi, atmosphere, atmo",
)

# What the first names of some rows mean in plain English, for the encoder alone to compare with.
MEANINGS = {
    "kick": "low thump, thud, boom, sub bass, played with a foot pedal, four on the floor",
    "snare": "backbeat, marching band, military roll, rattling wires, crack",
    "clap": "clapping hands, applause, slap",
    "cymbal": "metallic wash, clash, gong, shimmering brass plate",
    "hat": "tick, ticking metal, chick, sizzle",
    "tom": "fill, timpani, kettledrum, tribal",
    "conga": "djembe, tumba, quinto, cuban, latin, african",
    "shaker": "shaken seeds, sand, beads, cabasa, egg",
    "rimshot": "stick on the edge, hoop, knock",
    "clave": "wooden sticks, wood, click, castanet",
    "cowbell": "bell, clank, cattle",
}

# Other words for each of `TRAITS`. An inflection, such as `darker`, needs no entry.
TRAIT_SYNONYMS = {
    "dark": "dull muffled warm mellow muddy",
    "bright": "crisp sharp brilliant shiny sparkly airy",
    "short": "brief quick tight snappy staccato",
    "long": "sustained ringing lengthy",
    "tonal": "pure melodic tuned",
    "noisy": "hissy noise gritty",
    "low": "deep bassy lo",
    "high": "hi squeaky",
}
DEGREES = {"very": 1.5, "extra": 1.5, "really": 1.5, "super": 1.5, "slightly": 0.5, "less": -1.0}
# They add nothing to a name: a kick drum is a kick, and low pitched is low.
GENERAL_WORDS = frozenset("drum hit more pitch pitched tone".split())
